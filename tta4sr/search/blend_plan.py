"""Which blends a search tunes. Each leaves something out, so that the test can credit the rest."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import zip_longest

from tta4sr.policy.text import NONE, Part, Policy

POPULARITY = Part.parse("popularity")
# These kinds only correct others, or are a baseline already, so they get no row of their own.
_NOT_ALONE = "recent", "novelty", "repeat", "new_items", "retire", "neighbour_trend"

_REQUESTS_PER_PART = 10  # to search on, for each weight that is tuned
# The kinds that a small search keeps first, after the user's own.
_SUREST = "recent", "popularity", "repeat", "recent_cooccurrence", "cooccurrence", "new_items"

Blends = dict[str, Policy]  # by role


@dataclass(frozen=True)
class BlendPlan:
    """In each round the slowest blend comes first, so that the workers end together."""

    parts: list[Part]

    def first_round(self) -> Blends:
        """The model's parts and the log's, apart."""
        own = [part for part in self.parts if not part.is_evidence and part.name != "none"]
        plain, blends = [part for part in own if not part.augments], {}
        if self._views:
            blends["views"] = _beside_model(own)
        if evidence := self._evidence:
            no_model = [part for part in evidence if part.name != "new_items"] or evidence
            blends["evidence"] = Policy(tuple(no_model))
        if plain:
            blends["priors"] = _beside_model(plain)
        return blends | {"control": _beside_model([POPULARITY])}

    def second_round(self, tuned: Blends) -> Blends:
        """The evidence, with those of the model's parts that earned a weight in the first.

        If no view did, one is tried all the same, since it may still help beside the evidence.
        """
        if not self._evidence:
            return {}
        earned = (part for role in ("views", "priors") for part in tuned.get(role, NONE).parts)
        own = [replace(part, weight=1.0) for part in earned if part.name != "none"]
        plain, blends = [part for part in own if not part.augments], {}
        views = [part for part in own if part.augments] or self._views[:1]
        if views:
            blends["blend"] = _beside_model([*views, *plain, *self._evidence])
        return blends | {"blend without views": _beside_model([*plain, *self._evidence])}

    def alone(self) -> Blends:
        found: Blends = {}
        for part in self._evidence:
            if part.name not in _NOT_ALONE:
                found.setdefault(f"{part.name} alone", Policy((part,)))
        return found

    @property
    def _views(self) -> list[Part]:
        return [part for part in self.parts if part.augments]

    @property
    def _evidence(self) -> list[Part]:
        return [part for part in self.parts if part.is_evidence]


def affordable(parts: list[Part], requests: int) -> list[Part]:
    """As many parts as `requests` can tune weights for: so many from the log, and so many from the
    model, of which half are views."""
    half = max(requests // _REQUESTS_PER_PART / 2, 1)
    kept = [
        *_varied([part for part in parts if part.is_evidence])[: int(2 * half)],
        *_varied([part for part in parts if part.augments])[: int(half)],
        *_varied([part for part in parts if not (part.is_evidence or part.augments)])[: int(half)],
    ]
    return [part for part in parts if part in kept]


def _varied(parts: list[Part]) -> list[Part]:
    """One of each kind before the second of any, and a kind's middle setting first.

    `recent` has two at once, since it does most of the work and its best half-life varies widely.
    """
    kinds: dict[str, list[Part]] = defaultdict(list)
    order = {name: place for place, name in enumerate(_SUREST)}
    for part in sorted(parts, key=lambda p: (not p.is_users_own, order.get(p.name, len(order)))):
        kinds[part.name].append(part)
    turns = zip_longest(
        *(kind[len(kind) // 2 :] + kind[: len(kind) // 2] for kind in kinds.values())
    )
    varied = [part for turn in turns for part in turn if part]
    recents = [part for part in varied if part.name == "recent"][:2]
    return sorted(varied, key=lambda part: not (part.is_users_own or part in recents))


def _beside_model(parts: list[Part]) -> Policy:
    return Policy((*NONE.parts, *dict.fromkeys(parts)))


def with_model_in_favour(policy: Policy) -> Policy:
    """Turns a negative weight for the model. The blend could then be shipped, and its row shows
    what it costs to give the model that much say."""
    if sum(part.weight for part in policy.parts if part.asks_model) >= 0:
        return policy
    return Policy(tuple(replace(p, weight=-p.weight) if p.asks_model else p for p in policy.parts))
