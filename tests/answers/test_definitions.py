"""Each part that scores from one-item answers, against its definition with P held whole."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.nn import functional as F

from tests import toy
from tests.evidence.test_kinds import INDEX
from tests.inference.test_against_plain import TINY, all_scores
from tests.inference.test_devices import model_of
from tests.released.own_code import MeanOfItems
from tta4sr import InputError, kernels, limits
from tta4sr.backbones import BACKBONES
from tta4sr.data.protocol import Protocol
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.engine import Engine
from tta4sr.parts.model_tables import one_item
from tta4sr.parts.registry import MODEL_TABLES
from tta4sr.policy.abilities import Abilities
from tta4sr.search.space import Space

KEPT = 9
LISTS = [np.random.default_rng(n).integers(toy.ITEMS, size=n % 25 + 1).tolist() for n in range(70)]
EVERY_PART = "+".join([*MODEL_TABLES, "prefix", "reversed", "cosine:of=state,whiten=1"])


@pytest.fixture(autouse=True)
def short_rows(monkeypatch):
    monkeypatch.setattr(one_item, "KEPT", KEPT)
    monkeypatch.setattr(one_item, "_TILE", 7 * toy.ITEMS)


def with_bias():
    torch.manual_seed(0)
    return replace(toy.model(), backbone=MeanOfItems(toy.ITEMS, 8).requires_grad_(False))


def definitions(backbone):
    """Policy text -> [users, items] scores for LISTS."""

    def encoded(lists):
        rows = (torch.tensor([items[-backbone.window :]]) for items in lists)
        return torch.cat([backbone.encode(backbone.embed(row)) for row in rows]).double()

    def pooled(rows, decay):
        weights = (torch.arange(1.0, min(len(items), 20) + 1).double() ** -decay for items in LISTS)
        latest = (rows[items[::-1][:20]] for items in LISTS)
        return torch.stack([w @ own / w.sum() for w, own in zip(weights, latest, strict=True)])

    def mixture(values, decay):
        floors = values.sort(descending=True).values[:, KEPT, None]
        return (pooled(values.maximum(floors), decay) / pooled(floors, decay)).log()

    def whitening(rows, power):
        variances, axes = torch.linalg.eigh(rows.T @ rows)
        return axes @ (variances / variances.mean() + 1e-3).pow(-power).diag() @ axes.T

    def unit(rows):
        return F.normalize(rows - rows.mean(0))

    table, states = backbone.item_table().double(), encoded([[n] for n in range(toy.ITEMS)])
    bias = 0 if backbone.item_bias() is None else backbone.item_bias()
    logits = states @ table.T + bias
    p, white = logits.softmax(1), unit(table @ whitening(table - table.mean(0), 0.5))
    return {
        "forward": mixture(p, 2),
        "backward": mixture(p.T, 0.5),
        "similar": mixture((10 * white @ white.T).exp(), 0.5),
        "cosine:decay=2": pooled(unit(table), 2) @ unit(table).T,
        "cosine:of=state": pooled(unit(states), 0.5) @ unit(states).T,
        "cosine:whiten=0.5": pooled(unit(table), 0.5) @ whitening(unit(table), 0.5) @ unit(table).T,
        "prior:of=probability": p.mean(0).log(),
        "prior:of=logit": logits.mean(0),
        "prior:of=norm": table.norm(dim=1),
        "prior:of=normaliser": logits.logsumexp(1),
        "prior:of=itself": p.diagonal().log(),
        "prefix": encoded([items[:-1] or items for items in LISTS]) @ table.T + bias,
        "reversed": encoded([items[::-1][:20] for items in LISTS]) @ table.T + bias,
    }


def assert_close(found, expected, text):
    expected = expected.float().expand_as(found)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-4, msg=lambda m: f"{text}: {m}")


@pytest.mark.parametrize("name", [*BACKBONES, "own, with a bias"])
def test_each_part_follows_its_definition(name):
    model = model_of(name) if name in BACKBONES else with_bias()
    engine = Engine(model)
    for text, expected in definitions(model.backbone).items():
        assert_close(all_scores(engine, LISTS, text), expected, text)


@pytest.mark.parametrize("compiled", [True, False])
def test_tiles_and_kernels_change_no_score(compiled, monkeypatch):
    expected = all_scores(Engine(toy.model()), LISTS, EVERY_PART)
    monkeypatch.setattr(kernels, "INSTALLED", compiled)
    engine = Engine(toy.model(), replace(TINY, users=99, events=10**6))
    assert_close(all_scores(engine, LISTS, EVERY_PART), expected, "tiled")


def test_the_log_and_the_item_counts_change_no_score():
    model = toy.model()
    other = replace(model, catalogue=replace(model.catalogue, counts=np.arange(toy.ITEMS)[::-1]))
    first, second = Engine(model), Engine(other, index=INDEX)
    assert all_scores(first, LISTS, EVERY_PART).equal(all_scores(second, LISTS, EVERY_PART))


def test_items_that_the_model_lacks_are_skipped_in_a_history_and_score_neutrally():
    model, text = toy.model(), "forward+backward+cosine+prior:of=norm+popularity:weight=0"
    candidates = Candidates.under(Protocol(is_replay=True), model.catalogue, pa.array(["new"]))
    found = all_scores(
        Engine(model, None, INDEX, candidates), [[3, toy.ITEMS, 5], [toy.ITEMS]], text
    )
    assert_close(found[:1, :-1], all_scores(Engine(model, None, INDEX), [[3, 5]], text), "skipped")
    norms = model.backbone.table.norm(dim=1)
    assert_close(found[1], torch.cat([norms, norms.mean()[None]]), "no known item")


def test_a_large_catalogues_sums_are_estimated_from_a_seeded_sample(monkeypatch):
    def normalisers():
        return all_scores(Engine(toy.model(items=3000)), [[0]], "prior:of=normaliser")

    exact = normalisers()
    monkeypatch.setattr(limits, "PAIRED_ITEMS", 2000)
    monkeypatch.setattr(one_item, "_SAMPLED", 1000)
    assert normalisers().equal(normalisers())
    assert 0 < (normalisers() - exact).abs().mean() < 0.05


def test_a_catalogue_with_too_many_pairs_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "PAIRED_ITEMS", 10)
    with pytest.raises(InputError, match="backward needs a look at every pair"):
        all_scores(Engine(toy.model()), [[0]], "cosine+backward")
    left = Space.read("default").only(lambda part: not Abilities(11).lacks(part)).parts()
    assert {part.name for part in left} & MODEL_TABLES.keys() == {"cosine", "prior"}
