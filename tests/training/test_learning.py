import numpy as np
import pytest
import torch

from tests.training.support import ITEMS, SMALL, planted_rows, random_rows, trainer_on
from tta4sr.backbones import BACKBONES
from tta4sr.backbones.fmlp import FMLPRec
from tta4sr.backbones.layout import Layout
from tta4sr.core.sequences import Sequences
from tta4sr.training.batches import Samples, Step

QUICK = {"learning_rate": 0.02, "average": 0, "keep_seen": True}


def sizes(backbone):
    return SMALL | {"depth": 2} | ({} if backbone == "nextitnet" else {"dropout": 0.1})


def accuracy_on_fresh_batches(trainer):
    """Through the training path itself, on histories that the model has not met."""
    trainer.histories = Sequences.from_lists(random_rows(400, seed=1))
    objective, hits = trainer.objective(), []
    for samples in trainer.epoch(99):
        made = objective.predict(Step.of(samples, SMALL["window"], trainer.backbone.causal))
        hits += ((made.hidden @ made.table.T).argmax(1).numpy() == made.step.targets).tolist()
    assert len(hits) > 2000
    return np.mean(hits)


def trained(rows, backbone, epochs=2, **recipe):
    trainer = trainer_on(rows, backbone=backbone, sizes=sizes(backbone), **QUICK | recipe)
    for _ in range(epochs):
        trainer.run_epoch()
    return trainer


def reaches(ndcg, backbone, **recipe):
    """On the planted pattern, where guessing gives under 0.15."""
    trainer = trained(planted_rows(200), backbone, epochs=1, keep_seen=False, **recipe)
    while trainer.curve[-1].ndcg_at_10 < ndcg and len(trainer.curve) < 15:
        trainer.run_epoch()
    return trainer.curve[-1].ndcg_at_10 >= ndcg


@pytest.mark.parametrize("backbone", BACKBONES)
def test_training_never_sees_its_target(backbone):
    accuracy = accuracy_on_fresh_batches(trained(random_rows(400), backbone))
    assert accuracy == pytest.approx(1 / ITEMS, abs=0.012)  # four standard errors


class FMLPOnEveryPosition(FMLPRec):
    """The mistake that the test above is there to catch."""

    causal = True

    def states(self, tokens, layout):
        padded = self.pad.repeat(len(layout), self.window, 1)
        places = layout.owners, layout.positions(self.window, True)
        rows = self.norm(padded.index_put(places, tokens))
        for block in self.blocks:
            rows = block(rows)
        return rows[places]


def test_a_leak_would_be_noticed():
    leaky = trained(random_rows(400), f"{__name__}:FMLPOnEveryPosition")
    assert accuracy_on_fresh_batches(leaky) > 0.5


@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_backbone_learns_a_planted_pattern(backbone):
    assert reaches(0.95, backbone)


def test_a_gru_learns_it_with_cl4srec():
    assert reaches(0.75, "gru4rec", augment="cl4srec")


@pytest.mark.parametrize("backbone", ["sasrec", "fmlp"])
@pytest.mark.parametrize(
    "option",
    [{"loss": "bce"}, {"loss": "sampled", "negatives": 4}]
    + [{"augment": name} for name in ("windows", "cmr", "cmrsi", "cl4srec")],
    ids=str,
)
def test_every_loss_and_augmentation_learns_it_too(backbone, option):
    assert reaches(0.75, backbone, **option)


@pytest.mark.parametrize("name", ["sasrec", "gru4rec"])
def test_cl4srec_contrasts_mean_states_and_a_grus_by_their_cosines(name):
    trainer = trainer_on(random_rows(5), backbone=name, augment="cl4srec")
    backbone, views = trainer.backbone.eval(), [[1, 2, 3], [3], [4, 5], [6, 4, 5, 7]]

    def mean_state(view):
        layout = Layout.uniform(1, len(view), "cpu")
        return backbone.states(backbone.embed(torch.tensor(view)), layout).mean(0)

    means = torch.stack([mean_state(view) for view in views])
    cosines = torch.cosine_similarity(means[:, None], means, dim=2)
    weight, scores = (0.1, means @ means.T) if name == "sasrec" else (0.3, cosines / 0.2)
    expected = (
        -weight
        * scores.fill_diagonal_(-torch.inf).log_softmax(1)[[0, 1, 2, 3], [1, 0, 3, 2]].mean()
    )
    loss = trainer.objective()._contrast(Sequences.from_lists(views))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("name", BACKBONES)
def test_a_backbone_knows_whether_it_ends_in_a_layer_norm(name):
    backbone = trainer_on(random_rows(5), backbone=name).backbone.eval()
    states = backbone.encode(backbone.embed(torch.tensor([[1, 2, 3], [4, 5, 6]])))
    assert (states.mean(1).abs().max() < 1e-6) == backbone.ends_in_norm


def extended(rows, **recipe):
    samples = Samples(Sequences.from_lists(rows), np.arange(len(rows)))
    augmenter = trainer_on(random_rows(5), **recipe).objective().augmenter
    more = augmenter.extended(samples, np.random.default_rng(0))
    assert more.segments.to_lists()[: len(rows)] == rows
    return more.segments.to_lists()[len(rows) :], more.users[len(rows) :]


def test_windows_adds_every_run():
    runs, users = extended([[1, 2, 3, 4], [5, 6]], augment="windows", augment_length=3)
    assert [(user, run) for user, run in zip(users, runs, strict=True) if run] == [
        (0, [1, 2, 3]),
        (0, [2, 3, 4]),
        (1, [5, 6]),
    ]


@pytest.mark.parametrize("augment", ["cmr", "cmrsi"])
def test_combinations_add_one_view_of_each_run(augment):
    runs, _ = extended([list(range(n, n + 10)) for n in range(30)] * 2, augment=augment)
    assert len(runs) == 60
    assert {len(run) for run in runs} == ({3, 10} if augment == "cmr" else {3, 10, 13})


@pytest.mark.parametrize("augment", ["windows", "cmr", "cmrsi", "cl4srec"])
@pytest.mark.parametrize("loss", ["ce", "sampled", "bce"])
def test_the_shortest_histories_train(augment, loss):
    """One target in all, a user with no training row, and views that keep no target."""
    trainer = trainer_on([[1, 2, 3], [4], [5, 6]], loss=loss, augment=augment, augment_ratio=0.9)
    for _ in range(6):
        trainer.run_epoch()
    assert all(torch.isfinite(tensor).all() for tensor in trainer.state().values())
