"""Which blends a search tunes. They are ablations: the full blend, and versions without views,
evidence or the model, so that the test can measure what each adds."""

from collections import defaultdict
from dataclasses import replace
from itertools import zip_longest

from tta4sr import limits
from tta4sr.data.protocol import SEARCH_SHARE
from tta4sr.policy.text import NONE, Part, Policy
from tta4sr.report.roles import ALONE, Role
from tta4sr.search.trials import Round, Rounds, Trial, no_decision

POPULARITY = Part.parse("popularity")

_REQUESTS_PER_PART = 10  # to search on, for each weight that is tuned

# The order of the blends in a round, so that the workers end together.
SLOWEST_FIRST = (
    Role.WITH_TIMES,
    Role.WITH_KINDS,
    Role.BLEND,
    Role.CURRENT_BLEND,
    Role.BLEND_WITHOUT_VIEWS,
    Role.VIEWS,
    Role.EVIDENCE,
    Role.CURRENT_VIEWS,
    Role.PRIORS,
    Role.KEPT_CURRENT,
    Role.CONTROL,
)

Blends = dict[str, Policy]  # by role


def tune_blends(parts: list[Part], model_finds_targets: bool) -> Rounds[Blends]:
    """Tune the model's parts and the evidence apart, and then together."""
    frozen, current = [part for part in parts if not part.scope], _kept_current(parts)
    found = {role: one for role, one in current.items() if not one.parts[1:]}  # nothing to tune
    found |= yield from _tune(_apart(frozen), model_finds_targets)
    current = {role: one for role, one in current.items() if role not in found}
    found |= yield from _tune(_together(frozen, found) | current, model_finds_targets)
    found = {role: one for role, one in found.items() if role != Role.CURRENT_VIEWS or one.augments}
    if Role.VIEWS in found:
        # If no view earned a weight, the row is that of the same blend without them.
        if not found.get(Role.BLEND, NONE).augments:
            found[Role.BLEND] = found.get(Role.BLEND_WITHOUT_VIEWS, found[Role.VIEWS])
        if not found[Role.VIEWS].augments:
            del found[Role.VIEWS]
    return found


def uses_context(part: Part) -> bool:
    """Whether it tells events apart by their times or kinds."""
    return bool(part.kinds or Policy((part,)).context)


def tune_context(best: list[Policy], parts: list[Part]) -> Rounds[Blends]:
    """Add the `parts` that use kinds to the `best` policies' own, and then also those with times.

    They come last, so that they cannot cost a caller anything who sends only ids.
    """
    base = [*dict.fromkeys(replace(part, weight=1.0) for one in best for part in one.parts)]
    parts = parts[: limits.POLICY_PARTS - len(base) - 1]  # with room for `retire`
    blends: Blends = {}
    if timeless := [part for part in parts if not part.needs("times")]:
        blends[Role.WITH_KINDS] = Policy((*base, *timeless))
    if timeless != parts:
        blends[Role.WITH_TIMES] = Policy((*base, *parts))
    tuned = yield from _tune(blends, True)
    needed = {Role.WITH_KINDS: uses_context, Role.WITH_TIMES: lambda part: part.needs("times")}
    return {role: one for role, one in tuned.items() if any(map(needed[Role(role)], one.parts))}


def _tune(blends: Blends, model_finds_targets: bool) -> Rounds[Blends]:
    roles = [role for role in SLOWEST_FIRST if role in blends]
    trials = [Trial(blends[role], 0, SEARCH_SHARE, fit=True) for role in roles]
    tuned: Blends = {}
    for role, outcome in zip(roles, (yield Round("blends", trials)), strict=True):
        if "error" not in outcome:
            tuned[role] = Policy.parse(outcome["policy"])
        elif blends[role].evidence or model_finds_targets:  # or else it had nothing to tune on
            raise no_decision(blends[role], outcome["error"])
    return tuned


def _apart(parts: list[Part]) -> Blends:
    own = [part for part in parts if not part.is_evidence and part.name != "none"]
    blends: Blends = {Role.CONTROL: _beside_model([POPULARITY])}
    if any(part.augments for part in own):
        blends[Role.VIEWS] = _beside_model(own)
    if evidence := [part for part in parts if part.is_evidence]:
        no_model = [part for part in evidence if not part.needs("the model")] or evidence
        blends[Role.EVIDENCE] = Policy(tuple(no_model))
    if priors := [part for part in own if not part.augments]:
        blends[Role.PRIORS] = _beside_model(priors)
    return blends


def _together(parts: list[Part], apart: Blends) -> Blends:
    """The evidence, with those of the model's parts that earned a weight without it.

    If no view did, one is tried all the same, since it may still help beside the evidence.
    """
    if not (evidence := [part for part in parts if part.is_evidence]):
        return {}
    earned = (part for role in (Role.VIEWS, Role.PRIORS) for part in apart.get(role, NONE).parts)
    own = [replace(part, weight=1.0) for part in earned if part.name != "none"]
    priors = [part for part in own if not part.augments]
    blends: Blends = {Role.BLEND_WITHOUT_VIEWS: _beside_model([*priors, *evidence])}
    if views := [part for part in own if part.augments] or [p for p in parts if p.augments][:1]:
        blends[Role.BLEND] = _beside_model([*views, *priors, *evidence])
    return blends


def _kept_current(parts: list[Part]) -> Blends:
    """The working copy alone, with views of it, and with evidence. Its weights learn neither what
    is popular nor what a user has had, so those are tuned too. Or views would get the credit."""
    copies = [Part.of("adapt", {"scope": scope}) for scope in Policy(tuple(parts)).scopes]
    own = [part for part in parts if part.name == "recent"][:1]
    own += [part for part in parts if part.needs("seen items")][:1]
    views = [part for part in parts if part.scope and part.augments]
    evidence = [part for part in parts if part.is_evidence and not part.needs("the model")]
    further = {Role.KEPT_CURRENT: own}
    further |= {Role.CURRENT_VIEWS: views + own} if views else {}
    further |= {Role.CURRENT_BLEND: evidence} if evidence else {}
    return {role: Policy((*copies, *more)) for role, more in further.items() if copies}


def kinds_alone(parts: list[Part]) -> Blends:
    """Each kind of evidence as a policy of its own, with its first setting."""
    found: Blends = {}
    for part in parts:
        if part.is_evidence and part.traits.stands_alone:
            found.setdefault(part.name + ALONE, Policy((part,)))
    return found


def affordable(parts: list[Part], requests: int) -> list[Part]:
    """As many parts as `requests` can tune weights for: so many from the log, and so many from the
    model, of which half are views."""
    half = max(requests // _REQUESTS_PER_PART / 2, 1)
    frozen = [part for part in parts if not part.scope]
    kept = [
        *_varied([part for part in parts if part.scope])[: 1 + int(half)],
        *_varied([part for part in parts if part.is_evidence])[: int(2 * half)],
        *_varied([part for part in frozen if part.augments])[: int(half)],
        *_varied([part for part in frozen if not (part.is_evidence or part.augments)])[: int(half)],
    ]
    return [part for part in parts if part in kept]


def _varied(parts: list[Part]) -> list[Part]:
    """One of each kind before the second of any, and a kind's middle setting first.

    `recent` has two at once, since it does most of the work and its best half-life varies widely.
    """
    kinds: dict[str, list[Part]] = defaultdict(list)
    for part in sorted(parts, key=lambda p: (not p.is_users_own, -p.traits.priority)):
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
    """Flip the sign of a negative weight for the model. The blend could then be shipped,
    and its row shows what it costs to give the model that much say."""
    if sum(part.weight for part in policy.parts if part.asks_model) >= 0:
        return policy
    return Policy(tuple(replace(p, weight=-p.weight) if p.asks_model else p for p in policy.parts))
