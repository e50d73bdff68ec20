"""A user's file of evidence, outside the package."""

import numpy as np
import torch

from tta4sr import PAD, Evidence


class Companion(Evidence):
    """The item that most often came within `days` after the history's latest."""

    @staticmethod
    def build(events, days=5.0):
        size = len(events.item_ids)
        soon = (np.diff(events.users) == 0) & (np.diff(events.times) <= days * 86_400e9)
        counts = np.zeros((size, size), np.int64)
        np.add.at(counts, (events.items[:-1][soon], events.items[1:][soon]), 1)
        return {"next": counts.argmax(1), "is_known": counts.any(1)}

    def score(self, histories, bonus=1.0):
        latest, size = histories[:, -1], len(self.tables["next"])
        counts = self.tables["is_known"][latest] & (latest != PAD)
        return (
            bonus * torch.nn.functional.one_hot(self.tables["next"][latest], size) * counts[:, None]
        )


class Crowd(Evidence):
    """Its table has a name that a replay uses too."""

    @staticmethod
    def build(events):
        return {"voters": np.log1p(np.bincount(events.items, minlength=len(events.item_ids)))}

    def score(self, histories):
        return self.tables["voters"]


class Broken(Evidence):
    @staticmethod
    def build(events, stage="none"):
        if stage == "raises":
            raise KeyError("no such column")
        table = np.zeros(len(events.item_ids) - (stage == "short"))
        return table if stage == "bare" else {"table": table.tolist() if stage == "list" else table}

    def score(self, histories, result="none"):
        table = self.tables["table"]
        return {"nan": table / 0, "short": table[1:], "array": table.numpy()}[result]


class Clashing(Evidence):
    @staticmethod
    def build(events, days=1.0): ...

    def score(self, histories, days=1.0): ...
