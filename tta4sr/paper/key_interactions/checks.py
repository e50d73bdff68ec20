"""Refuses a language model's labels if they ignore the titles: they follow from positions, or are
noise. Each check returns what it found, as a sentence. Histories have the column "is_key"."""

from typing import NoReturn

import numpy as np

from tta4sr.core.sequences import Sequences
from tta4sr.errors import InputError
from tta4sr.paper.key_interactions.prompt import SHOWN

FEWEST_HISTORIES = 30
ASKED_AGAIN = 100  # users; a model's agreement with itself is then known to about 0.05
_LEAST_AGREEMENT = 0.2  # low, since a model may rightly weigh a history's order
_MOST_PREDICTED = 0.5
# One-sided 95%: the scores of a model that is just at the limit have a deviation of about 0.5.
_MARGIN = 1.645 * 0.5


def check_position_bias(histories: Sequences) -> str:
    scores = _predicted_by_length(histories.latest(SHOWN))
    if len(histories) < FEWEST_HISTORIES or not scores:
        return "These are too few to check that the labels depend on the titles."
    predicted = float(np.mean(scores))
    found = f"length alone predicts {predicted:.0%} of its keys beyond chance"
    if predicted > _MOST_PREDICTED + _MARGIN / len(scores) ** 0.5:
        _refuse(f"a history's {found}, and the limit is {_MOST_PREDICTED:.0%}")
    return f"A history's {found}."


def check_agreement(histories: Sequences) -> str:
    """The column "was_key" has the first answers, and "is_key" those about reordered titles."""
    if len(histories) < FEWEST_HISTORIES // 2:
        raise InputError(
            f"asked again in another order, the model answered for only {len(histories)} users, "
            "too few to tell its labels from noise. The answers stay cached; run this again, or "
            "try a stronger --llm"
        )
    shown = histories.latest(SHOWN)
    first, second = shown.columns["was_key"], shown.columns["is_key"]
    before, after, both = (np.bincount(shown.owners, f) for f in (first, second, first & second))
    chance = before * after / shown.lengths
    agreement = np.mean((both - chance) / (np.minimum(before, after) - chance))
    found = f"in another order, the model keeps {agreement:.0%} of its keys beyond chance"
    if agreement < _LEAST_AGREEMENT:
        _refuse(f"shown them {found}, and the least is {_LEAST_AGREEMENT:.0%}")
    return f"Shown {len(histories)} histories {found}."


def _refuse(reason: str) -> NoReturn:
    raise InputError(
        f"the model's labels ignore the titles: {reason}. No labels were written, and the answers "
        "stay cached; try a stronger --llm"
    )


def _predicted_by_length(histories: Sequences) -> list[float]:
    """Guesses each history's keys as the commonest positions of the others of its length. A score
    is 1 if all guesses hit, and 0 if as many do as by chance. So a model that gives a fixed answer
    70% of the time has a mean of 0.7."""
    scores = []
    for length in np.unique(histories.lengths):
        group = histories.take(np.flatnonzero(histories.lengths == length))
        # Equal histories rightly get equal labels, so they count once.
        _, distinct = np.unique(group.values.reshape(-1, length), axis=0, return_index=True)
        if len(distinct) > 1:
            is_key = group.columns["is_key"].reshape(-1, length)[distinct]
            keys = is_key.sum(1)
            ranks = (is_key - is_key.sum(0)).argsort(kind="stable").argsort()
            hits, chance = (is_key & (ranks < keys[:, None])).sum(1), keys**2 / length
            scores += ((hits - chance) / (keys - chance)).tolist()
    return scores
