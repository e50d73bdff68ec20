"""What both implementations of `Ops` must compute, at sizes that are no whole number of vectors."""

import pytest
import torch

from tta4sr.core.sequences import PAD
from tta4sr.kernels.numba_ops import NumbaOps
from tta4sr.kernels.torch_ops import CAPPED, LOG, ROOT, Ops

USERS, ITEMS, WIDTH = 7, 150, 19
any_tile = pytest.mark.parametrize(("start", "stop"), [(0, ITEMS), (0, 70), (70, 141), (147, 150)])


@pytest.fixture(params=[Ops, NumbaOps])
def ops(request):
    torch.manual_seed(0)
    return request.param(torch.device("cpu"))


def histories():
    """With repeats, one of nothing but PAD, and a PAD in the middle."""
    items = torch.randint(ITEMS, (USERS, 9))
    items[:, 4] = items[:, 7]
    items[0], items[1, :8], items[2, 6] = PAD, PAD, PAD
    return items


@any_tile
@pytest.mark.parametrize("users", [1, USERS])
def test_a_product_goes_on_a_row_or_on_the_tile(ops, start, stop, users):
    table, vectors, bias = torch.randn(ITEMS, WIDTH), torch.randn(users, WIDTH), torch.randn(ITEMS)
    multiply, tile = ops.multiplier(table), torch.full((users, stop - start), torch.nan)
    multiply(vectors, tile, start, bias[start:stop])
    multiply(vectors, tile, start, tile)
    torch.testing.assert_close(tile, (bias + 2 * vectors @ table.T)[:, start:stop])


def test_products_at_chosen_items(ops):
    table, vectors = torch.randn(ITEMS, WIDTH), torch.randn(USERS, WIDTH)
    items, out = torch.randint(ITEMS, (USERS, 21)), torch.ones(USERS, 21)
    ops.add_products_at(vectors, table, items, out)
    torch.testing.assert_close(out, 1 + (vectors @ table.T).gather(1, items))


@pytest.mark.parametrize("count", [5, 50])
@pytest.mark.parametrize("kind", ["plain", "sums to one", "floors"])
def test_the_latest_items_are_weighed_by_their_place(ops, count, kind):
    floors = torch.randn(ITEMS) * 3 - 200 if kind == "floors" else None  # whose exp is 0 in float32
    latest = (given := histories())[:, -count:]
    items, weights = ops.weigh_latest(given, count, 0.5, kind != "plain", floors)
    expected = torch.arange(latest.shape[1], 0, -1).double() ** -0.5 * (latest != PAD)
    if floors is not None:
        expected *= floors[latest].double().exp()
    if kind != "plain":
        expected = (expected / expected.sum(1, keepdim=True)).nan_to_num()
    assert torch.equal(items, latest.clamp(min=0))
    torch.testing.assert_close(weights, expected.float())


@pytest.mark.parametrize("is_unit", [False, True])
def test_weighted_sums_of_rows(ops, is_unit):
    table, items, weights = (
        torch.randn(ITEMS, WIDTH),
        histories().clamp(min=0),
        torch.rand(USERS, 9),
    )
    weights[0] = 0
    expected = (table[items] * weights[..., None]).sum(1)
    if is_unit:
        expected[1:] /= expected[1:].norm(dim=1, keepdim=True)
    torch.testing.assert_close(ops.sum_rows(table, items, weights, is_unit), expected)


@any_tile
@pytest.mark.parametrize("shape", [ROOT, LOG, CAPPED])
def test_votes_are_summed_and_then_shaped(ops, start, stop, shape):
    neighbours, strengths = torch.randint(ITEMS, (ITEMS, 30)).int(), torch.rand(ITEMS, 30)
    voters, shares = (given := histories()).clamp(min=0), torch.rand(USERS, 9) * (given != PAD)
    matrix = torch.zeros(ITEMS, ITEMS).scatter_add_(1, neighbours.long(), strengths)
    sums, tile = (matrix[voters] * shares[..., None]).sum(1), torch.ones(USERS, stop - start)
    ops.add_votes(tile, start, -2, voters, shares, neighbours, strengths, shape)
    expected = 1 - 2 * {ROOT: sums.sqrt(), LOG: sums.log1p(), CAPPED: sums.clamp(max=1)}[shape]
    torch.testing.assert_close(tile, expected[:, start:stop])


@any_tile
def test_excluded_items_get_minus_infinity(ops, start, stop):
    items, tile = histories(), torch.ones(USERS, stop - start)
    ops.exclude(tile, start, items)
    is_excluded = (items[..., None] == torch.arange(start, stop)).any(1)
    assert torch.equal(tile, torch.where(is_excluded, -torch.inf, 1.0))


@pytest.mark.parametrize("thresholds", [0, 3, 20])
def test_counts_include_ties_and_leave_the_tile(ops, thresholds):
    tile, rows = torch.randint(9, (USERS, ITEMS)).float(), torch.randint(USERS, (thresholds,))
    least, before = torch.randint(9, (thresholds,)).float(), tile.clone()
    counts = ops.count_at_least(tile, rows, least)
    assert torch.equal(counts, (before[rows] >= least[:, None]).sum(1)) and torch.equal(
        tile, before
    )


@pytest.mark.parametrize("k", [1, 10, ITEMS])
@pytest.mark.parametrize("decimals", [0, 6])  # with many ties, and with hardly any
def test_the_largest_values_with_their_columns(ops, k, decimals):
    tile = torch.randn(USERS, ITEMS).round(decimals=decimals)
    values, columns = ops.largest(tile, k)
    assert torch.equal(values, tile.gather(1, columns))
    assert torch.equal(columns, tile.sort(descending=True, stable=True)[1][:, :k])
