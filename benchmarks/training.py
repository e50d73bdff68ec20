"""One SASRec epoch with the paper's loss: real tokens only, against batches padded to the window.

    python benchmarks/training.py --dataset beauty [--threads 1]

Both sides run the same modules, batches, negatives and optimizer, and take the loss at real
positions only. They take turns step by step, so that a busy machine slows both alike.
"""

import argparse
from time import perf_counter

import numpy as np
import torch

from tta4sr.backbones.layout import Layout
from tta4sr.training.batches import Step
from tta4sr.training.job import Recipe
from tta4sr.training.losses import Objective, Predictions
from tta4sr.training.worker import trainer_for
from tta4sr.workflows.datasets import open_dataset

# Padding on the right needs no mask but the causal one, which is the baseline's cheapest form.
RECIPE = Recipe(
    sizes={"left_padded": False}, loss="bce", learning_rate=0.001, batch_size=256, history="latest"
)


class Padded(Objective):
    def predict(self, step: Step) -> Predictions:
        model, lengths = self.backbone, step.inputs.lengths
        real = np.flatnonzero(np.arange(model.window) < lengths[:, None])
        items = np.zeros(len(lengths) * model.window, dtype=np.int64)
        items[real] = step.inputs.values
        layout = Layout.uniform(len(lengths), model.window, model.table.device)
        states = model.states(model.embed(torch.from_numpy(items)), layout)
        hidden = states.index_select(0, torch.from_numpy(real))
        return Predictions(hidden, model.item_table(), step, np.arange(len(real)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="beauty")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.set_num_threads(arguments.threads)
    dataset = open_dataset(arguments.dataset)
    packed, padded = trainer_for(dataset, RECIPE), trainer_for(dataset, RECIPE)
    baseline = Padded(padded.backbone, padded.loss, padded.objective().augmenter, padded.group)
    sides = {"packed": (packed, packed.objective()), "padded": (padded, baseline)}

    # Without dropout the two must give one gradient. This also warms both up.
    for trainer, objective in sides.values():
        trainer.backbone.eval()
        objective.backward(next(iter(trainer.epoch(1))), np.random.default_rng(0))
        trainer.backbone.train()
    torch.testing.assert_close(packed.gradient, padded.gradient)

    seconds, batches = {}, {}
    for name, (trainer, _) in sides.items():
        trainer.gradient.zero_()
        start = perf_counter()
        batches[name] = list(trainer.epoch(1))
        seconds[name] = perf_counter() - start
    for step in range(len(batches["packed"])):
        for name, (trainer, objective) in sides.items():
            start = perf_counter()
            objective.backward(batches[name][step], np.random.default_rng(step))
            trainer.optimizer.step()
            trainer.gradient.zero_()
            seconds[name] += perf_counter() - start
    print(f"{len(batches['packed'])} steps, {arguments.threads} thread(s)")
    for name, spent in seconds.items():
        print(f"{name:8}{spent:8.1f} s{seconds['padded'] / spent:8.1f}x")


if __name__ == "__main__":
    main()
