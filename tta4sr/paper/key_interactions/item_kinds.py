"""The prompt that has a local model say what kind of thing an item is, and the keys that follow.

Shown a numbered history, a small model answers by position. So it reads each title alone, where
position cannot reach it, and a title costs one forward pass however many histories hold it.
"""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

# Made up, and from no shop in particular. All prompts begin with them.
EXAMPLES = (
    '"Trailblazer 2 running shoes, size 9": footwear\n'
    '"The Last Outlaw (1994)": western\n'
    '"Dark roast espresso beans 500 g": coffee\n'
    '"Voltix USB-C cable, 2 m, black": electronics\n'
)
WORDS = 32  # how many of the likeliest next tokens describe a kind

Kind = dict[str, float]  # a weight for each token that the title makes likelier than no title does


@dataclass(frozen=True)
class KindQuestion:
    title: str

    @property
    def text(self) -> str:
        return f"{json.dumps(self.title, ensure_ascii=False)}:"

    @property
    def identity(self) -> list[object]:
        """All that a reply depends on, but for the model."""
        return [EXAMPLES, self.text, WORDS]


def most_typical(kinds: Sequence[Kind]) -> list[int]:
    """The positions of the floor(n/2) items whose kinds have the largest sum of cosines with the
    others'. The clearer kind wins a tie, and then the later item."""
    norms = [math.hypot(*kind.values()) for kind in kinds]
    total: defaultdict[str, float] = defaultdict(float)
    units = [
        {w: v / norm for w, v in kind.items()} for kind, norm in zip(kinds, norms, strict=True)
    ]
    for unit in units:
        for word, weight in unit.items():
            total[word] += weight
    scores = [sum(v * (total[word] - v) for word, v in unit.items()) for unit in units]
    # Rounded, or the order of the sums would break ties.
    order = sorted(range(len(kinds)), key=lambda n: (round(scores[n], 9), norms[n], n))
    return sorted(order[len(kinds) - len(kinds) // 2 :])
