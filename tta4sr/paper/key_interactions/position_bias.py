"""Refuses a language model's labels if they follow from positions, whatever the titles.

Pure noise passes: telling it from a reading of the titles would take paying to ask again.
"""

import numpy as np

from tta4sr.core.sequences import Sequences
from tta4sr.errors import InputError
from tta4sr.paper.key_interactions.prompt import SHOWN

_FEWEST_HISTORIES = 30
_MOST_PREDICTED = 0.5
# One-sided 95%: the scores of a model that is just at the limit have a deviation of about 0.5.
_MARGIN = 1.645 * 0.5


def check_position_bias(histories: Sequences) -> str:
    """Returns what it found, as a sentence. `histories` has the column "is_key"."""
    scores = _predicted_by_length(histories.latest(SHOWN))
    if len(histories) < _FEWEST_HISTORIES or not scores:
        return "These are too few to check that the labels depend on the titles."
    predicted = float(np.mean(scores))
    found = f"length alone predicts {predicted:.0%} of its keys beyond chance"
    if predicted > _MOST_PREDICTED + _MARGIN / len(scores) ** 0.5:
        raise InputError(
            f"the model's labels ignore the titles: a history's {found}, and the limit is "
            f"{_MOST_PREDICTED:.0%}. No labels were written, and the answers stay cached; "
            "try a stronger --llm"
        )
    return f"A history's {found}."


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
