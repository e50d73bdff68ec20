"""Optuna's suggestions for one operator."""

import optuna

from tta4sr.core.parameters import Value
from tta4sr.errors import InputError
from tta4sr.policy.text import Part, Policy
from tta4sr.search.space import Dimensions, Range

_RANDOM_TRIALS = 6


class Sampler:
    def __init__(self, name: str, dimensions: Dimensions, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.name, self.dimensions = name, dimensions
        self.open: list[tuple[optuna.Trial, Policy]] = []

    def ask(self) -> Policy:
        objection = None
        for _ in range(100):  # ranges may overlap in forbidden ways, as tnoise's low and high can
            trial = self.study.ask()
            values = {key: self._suggest(trial, key) for key in self.dimensions}
            try:
                self.open.append((trial, Policy((Part.of(self.name, values),))))
                return self.open[-1][1]
            except InputError as error:
                self.study.tell(trial, state=optuna.trial.TrialState.FAIL)
                objection = error
        raise InputError(f"the ranges of {self.name} hold no valid setting: {objection}")

    def tell(self, scores: dict[Policy, float]) -> None:
        """Close every open suggestion. One without a score has failed."""
        for trial, policy in self.open:
            state = None if policy in scores else optuna.trial.TrialState.FAIL
            self.study.tell(trial, scores.get(policy), state)
        self.open = []

    def _suggest(self, trial: optuna.Trial, key: str) -> Value:
        given = self.dimensions[key]
        if not isinstance(given, Range):
            choices = given if isinstance(given, list) else [given]
            return str(trial.suggest_categorical(key, choices))
        if isinstance(Part.convert(self.name, key, given.start), int):
            return trial.suggest_int(key, int(given.start), int(given.to), log=given.log)
        return float(f"{trial.suggest_float(key, given.start, given.to, log=given.log):.3g}")
