"""Where a listed item's score comes from: which parts of the policy, and which history item."""

from dataclasses import dataclass

import numpy as np
import torch

from tta4sr.core.sequences import Sequences
from tta4sr.inference.engine import BoundPolicy, guarded_on_gpu
from tta4sr.inference.ranking import scores_at
from tta4sr.parts.scores import LATEST


@dataclass(frozen=True)
class Explanation:
    parts: dict[str, float]  # by each part's text, its share of the score. They sum to the score
    because_of: str | None  # the history item without which the score would fall most, if it falls


@guarded_on_gpu
@torch.inference_mode()
def explanations(
    policy: BoundPolicy, history: Sequences, items: list[int], scores: list[float], ids: list[str]
) -> list[Explanation]:
    """For the `items` that one history got. `ids` are those of all candidates."""
    batches = [requests for _, requests in policy.batches(history)]
    if not (batches and items):  # the policy could not use the history, so these are counts
        return [Explanation({"fallback": score}, None) for score in scores]
    engine, (requests,) = policy.engine, batches
    wanted, shares = engine.to_device(np.array([items])), dict[str, np.ndarray]()
    for part in policy.policy.parts:
        own = scores_at(engine.part_scores(requests, part), wanted, requests.budget)[0]
        shares[str(part)] = shares.get(str(part), 0) + part.weight * own.cpu().numpy()
    by_item = np.stack([*shares.values()], 1).tolist()
    return [
        Explanation(dict(zip(shares, own, strict=True)), None if cause is None else ids[cause])
        for own, cause in zip(by_item, _causes(policy, history, wanted), strict=True)
    ]


def _causes(policy: BoundPolicy, history: Sequences, items: torch.Tensor) -> list[int | None]:
    """A part need not be a sum over the history, so each of its latest items is left out in turn.
    The first trial leaves out none."""
    left_out = [None, *list(dict.fromkeys(history.values[::-1].tolist()))[:LATEST]]
    copies = history.take(np.zeros(len(left_out), np.int64))
    trials = copies.where(copies.values != np.array([-1, *left_out[1:]])[copies.owners])
    found = np.full((len(trials), items.shape[1]), -np.inf)  # stays if no usable item is left
    for rows, requests in policy.batches(trials):
        own = scores_at(policy.scores(requests), items.repeat(len(rows), 1), requests.budget)
        found[rows] = own.cpu().numpy()
    return [left_out[trial] for trial in found.argmin(0)]
