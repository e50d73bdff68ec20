"""A worker's model and dataset, loaded and joined by item id."""

import numpy as np
import torch

from tta4sr.data.dataset import Cases, Dataset, Split
from tta4sr.data.key_labels import KeyLabels
from tta4sr.inference.engine import Engine
from tta4sr.jobs.evaluation import Inputs
from tta4sr.policy.text import Policy


class LoadedInputs:
    def __init__(self, inputs: Inputs, device: torch.device) -> None:
        self.dataset = Dataset.open(inputs.dataset)
        self.engine = Engine.load(inputs.model, device, inputs.index_file, inputs.batch_size)
        self.sample = inputs.sample
        self.labels = KeyLabels.open(inputs.key_labels) if inputs.key_labels else None
        self.numbers = self.engine.candidates.numbers(self.dataset.items["item_id"])
        self.rules = inputs.rules.resolve(self.engine.candidates)

    def cases(self, split: Split, start: int = 0, stop: int | None = None) -> Cases:
        """The histories and targets of users start..stop, in the dataset's item numbers."""
        cases = self.dataset.cases(split, start, stop)
        if self.labels:
            self.labels.check(self.dataset, split)
            cases = self.labels.attach(cases, start, stop)
        return self.sample.select(cases) if self.sample else cases

    def translate(self, cases: Cases) -> Cases:
        """Into candidate numbers. Other items leave a history, and become PAD as a target."""
        histories = cases.histories.translate(self.numbers)
        return Cases(cases.user_ids, histories, self.numbers[cases.targets])

    def ranks(self, cases: Cases, policy: Policy, seed: int) -> np.ndarray:
        return self.engine.ranks(cases.histories, cases.targets, policy, seed, self.rules)
