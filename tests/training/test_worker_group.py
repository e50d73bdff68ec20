"""Two real processes against one."""

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.training.support import SMALL, random_rows, run_on_two_workers, trainer_on
from tta4sr.backbones import BACKBONES
from tta4sr.training.batches import Step, WorkerGroup

pytestmark = pytest.mark.xdist_group("two-workers")  # so that `workers` is computed once

# One long history among short ones: the workers get unequal rows and very unequal targets.
UNEVEN = [[1, 2, 3], [4, 5, 6], [7, 8, 9, 10, 11, 12, 13, 14]]
CASES = {name: (UNEVEN, {"backbone": name}) for name in BACKBONES}
CASES |= {loss: (UNEVEN, {"loss": loss, "negatives": 5}) for loss in ("sampled", "bce")}
CASES |= {name: (random_rows(7), {"augment": name}) for name in ("windows", "cmrsi", "cl4srec")}
CASES |= {
    "an idle worker": (UNEVEN[:1], {}),
    "idle in cl4srec": (UNEVEN[:1], {"augment": "cl4srec"}),
    "cl4srec by cosines": (random_rows(7), {"augment": "cl4srec", "backbone": "gru4rec"}),
}


def gradient(case):
    rows, recipe = CASES[case]
    trainer = trainer_on(rows, batch_size=1000, **recipe)
    trainer.backbone.eval()  # each worker draws its own dropout
    (samples,) = trainer.epoch(1)
    loss = trainer.objective().backward(samples, np.random.default_rng(0))
    return trainer.group.add_up(torch.cat([trainer.gradient, loss[None]]))


def whole_run(dropout):
    """Steps of two or three runs, and an odd number of validation users."""
    sizes = SMALL | {"dropout": dropout}
    trainer = trainer_on(random_rows(21), sizes=sizes, batch_size=3, epochs=3, backbone="gru4rec")
    while not trainer.finished:
        trainer.run_epoch()
    curve = torch.tensor([(point.loss, point.ndcg_at_10) for point in trainer.curve])
    return trainer.state() | {"curve": curve}


def compute(folder):
    results = {f"gradient {case}": gradient(case) for case in CASES}
    for dropout in 0.0, 0.5:
        results |= {f"{dropout} {name}": tensor for name, tensor in whole_run(dropout).items()}
    safetensors.torch.save_file(results, folder / f"{WorkerGroup.current().rank}.safetensors")


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("group")
    run_on_two_workers(compute, folder)
    return [safetensors.torch.load_file(folder / f"{rank}.safetensors") for rank in range(2)]


def test_the_shards_are_uneven():
    (samples,) = trainer_on(UNEVEN, batch_size=1000).epoch(1)
    assert np.bincount(Step.of(samples, SMALL["window"], True).rows % 2).tolist() == [7, 1]


@pytest.mark.parametrize("case", CASES)
def test_two_workers_compute_the_gradient_of_one(workers, case):
    alone = gradient(case)
    assert alone[:-1].abs().max() > 1e-3
    torch.testing.assert_close(workers[0][f"gradient {case}"], alone, rtol=1e-4, atol=1e-6)


def test_workers_stay_in_step_to_the_bit(workers):
    torch.testing.assert_close(workers[0], workers[1], rtol=0, atol=0)


def test_without_dropout_a_whole_run_equals_one_workers(workers):
    for name, tensor in whole_run(0.0).items():
        torch.testing.assert_close(workers[0][f"0.0 {name}"], tensor, rtol=1e-3, atol=1e-5)
