"""Finds each operator's best setting, by successive halving over a grid or Optuna's suggestions."""

from typing import TYPE_CHECKING

from tta4sr.data.protocol import SEARCH_SHARE
from tta4sr.errors import InputError
from tta4sr.evaluation.metrics import MAIN_METRIC
from tta4sr.parts.parameters import Value
from tta4sr.policy.text import NONE, Part, Policy
from tta4sr.search.space import Range, Space
from tta4sr.search.trials import DEPTH, Rounds, Scoreboard

if TYPE_CHECKING:
    import optuna

_STAGE = "operators"
_FIRST_CUT = 1 / 8  # of the requests to search on. The second comes after half of them
_FEWEST_REQUESTS_TO_STOP = 750
_FORWARD_PASSES, _FEWEST_WITHIN_BUDGET = 300_000, 200  # of an opaque model, until the first cut
_STRIDE, _LEAST_STRIDDEN = 3, 6  # of a grid with so many settings, every third is tried first
_REFINED = 3  # the best operators then get their other settings
_REQUESTS_PER_SETTING = 4  # the best of many settings on few requests is only the luckiest
_SURVIVORS, _FEWEST_SURVIVORS = 6, 3  # one in so many goes on
_EARLY_METRIC = f"ndcg_at_{DEPTH}"  # on few users it is far less noisy than NDCG@10
_SUGGESTIONS_PER_ROUND = 3
_RANDOM_SUGGESTIONS = 6  # before Optuna uses the scores
_MOST_TRIES = 1000  # at one valid setting


def most_settings(space: Space, requests: int) -> int:
    """How many settings of each operator `requests` can tell apart."""
    return max(requests // _REQUESTS_PER_SETTING // (len(space.operators) or 1), 1)


def rungs(requests: int, basket_size: float, first: int | None) -> list[float]:
    """The shares of validation after which poor settings stop. A budget gives the `first` as a
    number of requests. A basket says more than one target, though far less than its size."""
    least = _FEWEST_REQUESTS_TO_STOP / (requests * basket_size**0.5)
    shares = [max(_FIRST_CUT, least), 1 / 2] if least <= 1 / 3 else [1 / 2] * (least <= 1 / 2)
    if first:
        share = min([first / requests, *shares])
        shares = [share, min(_SURVIVORS * share, 1 / 2)]
    return [share * SEARCH_SHARE for share in shares]


def first_cut_of_opaque(space: Space, requests: int) -> int | None:
    """An opaque model takes a whole forward pass per view. This is how many requests the budget
    then allows each setting, or None if that is over a third of them."""
    views = sum(space.size(name) * Part.of(name, {}).copies for name in space.operators)
    first = max(_FORWARD_PASSES // max(views, 1), _FEWEST_WITHIN_BUDGET)
    return first if first <= requests / 3 else None


def tune_operators(
    space: Space,
    board: Scoreboard,
    requests: int,
    rungs: list[float],
    seed: int,
    per_operator: bool,
) -> Rounds[dict[str, Policy]]:
    """Rank `none` and the settings, and return the best complete one of each operator that has any.

    With `per_operator` no setting stops early, and every operator gets equally many.
    """

    def never_stops(policy: Policy) -> bool:
        return per_operator or policy.parts[0].name in space.curves

    trials = min(space.trials, most_settings(space, requests))
    budget = trials if per_operator else most_settings(space, requests)
    sampled = [name for name in space.operators if space.is_sampled(name)]
    grids = [space.grid(name, budget) for name in space.operators if name not in sampled]
    settings = [policy for grid in grids for policy in grid]

    yield from board.rank(_STAGE, [NONE, *filter(never_stops, settings)], SEARCH_SHARE)
    if error := board[NONE].error:
        raise InputError(error)
    if sampled:
        up_to = rungs[0] if rungs and not per_operator else SEARCH_SHARE
        yield from _sample(space, board, sampled, trials, up_to, seed)
        settings += [policy for policy in board if policy.parts[0].name in sampled]
    racing = [policy for policy in settings if not never_stops(policy)]
    if rungs:  # neighbouring settings do alike, so a few show which operators deserve a closer look
        large = (grid for grid in grids if len(grid) >= _LEAST_STRIDDEN)
        later = {policy for grid in large for n, policy in enumerate(grid) if n % _STRIDE != 1}
        first = yield from _best_first(board, [p for p in racing if p not in later], rungs[0])
        names = [policy.parts[0].name for policy in first]
        failed = {policy.parts[0].name for policy in racing} - {*names}  # another may still work
        refined = {*[*dict.fromkeys(names)][:_REFINED], *failed}
        racing = [p for p in racing if p not in later or p.parts[0].name in refined]
    for rung in rungs:
        racing = yield from _best_first(board, racing, rung)
        racing = racing[: max(_FEWEST_SURVIVORS, len(racing) // _SURVIVORS)]
    yield from board.rank(_STAGE, [*racing, *filter(never_stops, settings)], SEARCH_SHARE)

    tuned = {}
    for name in space.operators:
        # A bad setting may fail, but not one that survived a cut, nor all of an operator's.
        tried = [policy for policy in board if policy.parts[0].name == name]
        all_failed = all(board[policy].error for policy in tried)
        board.check_succeeded(policy for policy in tried if board[policy].reached or all_failed)
        if (best := board.best(tried)) != NONE:
            tuned[name] = best
    return tuned


def _best_first(board: Scoreboard, policies: list[Policy], up_to: float) -> Rounds[list[Policy]]:
    """Rank them so far, and leave out those that fail."""
    yield from board.rank(_STAGE, policies, up_to)
    working = (policy for policy in policies if not board[policy].error)
    return sorted(working, key=lambda policy: -board[policy].score(_EARLY_METRIC))


def furthest_settings(board: Scoreboard) -> dict[str, Policy]:
    """Each operator's best setting among those that got furthest, even if all were stopped."""
    tried = [p for p, result in board.items() if result.stage == _STAGE and not result.error]
    tried.sort(key=lambda policy: (board[policy].reached, board[policy].score(_EARLY_METRIC)))
    return {policy.parts[0].name: policy for policy in tried}


def _sample(
    space: Space, board: Scoreboard, names: list[str], trials: int, up_to: float, seed: int
) -> Rounds[None]:
    """Rank `trials` of Optuna's suggestions for each of these operators."""
    import optuna  # slow to import, and no shipped space needs it

    def new_study() -> optuna.Study:
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_SUGGESTIONS)
        return optuna.create_study(direction="maximize", sampler=sampler)

    def ask(name: str) -> tuple[optuna.Trial, Policy]:
        """Ranges may overlap in forbidden ways, as tnoise's low and high can. TPE learns nothing
        from a failure and would suggest the same again, so the further tries are random."""
        study, objection = studies[name], None
        own = study.sampler
        for _ in range(_MOST_TRIES):
            trial, ranges = study.ask(), dict(space.operators[name])  # type: ignore[arg-type]
            values = {key: _suggest(trial, name, key, given) for key, given in ranges.items()}
            try:
                policy, study.sampler = Policy((Part.of(name, values),)), own
                return trial, policy
            except InputError as error:
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
                objection, study.sampler = error, at_random
        raise InputError(f"the ranges of {name} hold no valid setting: {objection}")

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    studies = {name: new_study() for name in names}
    at_random = optuna.samplers.RandomSampler(seed)
    metric = MAIN_METRIC if up_to == SEARCH_SHARE else _EARLY_METRIC
    for done in range(0, trials, _SUGGESTIONS_PER_ROUND):
        count = min(_SUGGESTIONS_PER_ROUND, trials - done)
        asked = [ask(name) for name in names for _ in range(count)]
        yield from board.rank(_STAGE, [policy for _, policy in asked], up_to)
        for trial, policy in asked:
            if board[policy].error:
                trial.study.tell(trial, state=optuna.trial.TrialState.FAIL)
            else:
                trial.study.tell(trial, board[policy].score(metric))


def _suggest(trial: "optuna.Trial", name: str, key: str, given: list[str] | str | Range) -> Value:
    if not isinstance(given, Range):
        return str(trial.suggest_categorical(key, given if isinstance(given, list) else [given]))
    if isinstance(Part.convert(name, key, given.start), int):
        return trial.suggest_int(key, int(given.start), int(given.to), log=given.log)
    return float(f"{trial.suggest_float(key, given.start, given.to, log=given.log):.3g}")
