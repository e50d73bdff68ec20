import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.training.support import ITEMS, SMALL, random_rows, trainer_on
from tta4sr.core.sequences import Sequences
from tta4sr.training import losses
from tta4sr.training.batches import Samples, Step
from tta4sr.training.job import Recipe


def predictions(rows, items=ITEMS):
    histories = Sequences.from_lists(rows)
    step = Step.of(Samples(histories, np.arange(len(rows))), 50, causal=True)
    torch.manual_seed(0)
    hidden = torch.randn(len(step.targets), 8, requires_grad=True)
    table = torch.randn(items, 8, requires_grad=True)
    return histories, losses.Predictions(hidden, table, step, np.arange(len(step.targets)))


def with_gradients(loss, made):
    return loss, *(g.to_dense() for g in torch.autograd.grad(0.5 * loss, [made.hidden, made.table]))


@pytest.mark.parametrize("keep_seen", [False, True])
@pytest.mark.parametrize("name", ["ce", "sampled"])
def test_softmax_losses_equal_torchs_on_the_whole_matrix(name, keep_seen, monkeypatch):
    """With as many negatives as items, the sampled softmax is the full one."""
    monkeypatch.setattr(losses, "CPU_SCORES", 1)
    rows = sorted(random_rows(30), key=len)
    histories, made = predictions(rows)
    assert len(made.hidden) > 2 * losses.FEWEST_ROWS
    penalties = torch.zeros(len(made.hidden), ITEMS)
    cases = [(row[:stop], row[stop]) for row in rows for stop in range(1, len(row))]
    for number, (before, target) in enumerate([] if keep_seen else cases):
        penalties[number, list(set(before) - {target})] = -torch.inf
    targets = torch.tensor([target for _, target in cases])
    plain = F.cross_entropy(made.hidden @ made.table.T + penalties, targets, reduction="sum")
    loss = losses.build_loss(Recipe(loss=name, keep_seen=keep_seen), histories, ITEMS)
    ours = loss(made, np.random.default_rng(0))
    torch.testing.assert_close(with_gradients(ours, made), with_gradients(plain, made))


def test_cross_entropy_holds_no_matrix_of_tokens_by_items():
    tokens, items = 1024, 50_000
    hidden, table = torch.randn(tokens, 4, requires_grad=True), torch.randn(items, 4)
    with torch.profiler.profile(profile_memory=True) as profile:
        losses.cross_entropy(hidden, table, torch.arange(tokens)).backward()
    largest = max(event.cpu_memory_usage for event in profile.events())
    assert 4 * items < largest < 4 * tokens * items / 10


def test_the_sampled_softmax_does_not_punish_popular_items():
    """Where scores are already the log of the true shares, nothing should pull them away."""
    random, items = np.random.default_rng(0), 2000
    shares = 1 / np.arange(1, items + 1) / (1 / np.arange(1, items + 1)).sum()
    everything = Sequences.from_lengths(random.choice(items, 200_000, p=shares), [200_000])
    loss = losses.SampledSoftmax(everything, items, negatives=64, keep_seen=True)
    table = torch.tensor(np.log(shares))[:, None].requires_grad_()
    for _ in range(100):
        _, made = predictions(random.choice(items, (10, 11), p=shares).tolist())
        ones = torch.ones(100, 1, dtype=torch.float64)
        loss(losses.Predictions(ones, table, made.step, made.mine), random).backward()
    assert abs(table.grad.to_dense()[:10].sum() / 10_000) < 0.02  # 0.3 without the correction


def test_bce_sets_each_target_against_an_unseen_item_if_there_is_one():
    histories, made = predictions([[0, 1], [2, 1, 0]], items=3)
    scores = made.hidden @ made.table.T
    chosen = torch.stack([scores[0, 1], scores[1, 1], scores[2, 0], scores[0, 2]])
    plain = F.binary_cross_entropy_with_logits(
        chosen, torch.tensor([1.0, 1, 1, 0]), reduction="sum"
    )
    ours = losses.BinaryCrossEntropy(histories, 3)(made, np.random.default_rng(0))
    torch.testing.assert_close(with_gradients(ours, made), with_gradients(plain, made))


def test_an_epoch_equals_plain_steps_of_adam():
    sizes = SMALL | {"dropout": 0.0}
    ours, plain = (trainer_on(random_rows(20), sizes=sizes, batch_size=8) for _ in range(2))
    ours.train(1)
    reference = torch.optim.Adam(plain.backbone.parameters(), plain.recipe.learning_rate)
    for samples in plain.epoch(1):
        reference.zero_grad()
        plain.objective().backward(samples, np.random.default_rng(0))
        reference.step()
    torch.testing.assert_close(ours.backbone.table, plain.backbone.table)
