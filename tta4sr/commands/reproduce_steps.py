"""Carries out the steps of `tta4sr reproduce`, with the other commands."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from tta4sr import __version__, storage
from tta4sr.analysis.results import EVALUATION
from tta4sr.augment.policy import NONE
from tta4sr.commands import console, named, running
from tta4sr.commands.keys import keys
from tta4sr.commands.prepare import prepare
from tta4sr.commands.sweep import sweep
from tta4sr.commands.train import train
from tta4sr.data import paper
from tta4sr.errors import InputError
from tta4sr.inference.jobs import EvaluationJob, Sample, Setting
from tta4sr.inference.rules import NamedRules
from tta4sr.reproduction.ledger import MEASUREMENT_VERSION, Ledger
from tta4sr.reproduction.steps import Download, Labelling, Measurement, Step, Sweeping, Training

# Passes per evaluation. Ray's actors take seconds to start, so they get more at a time.
_PASSES_HERE, _PASSES_ON_RAY = 9, 60


@dataclass(frozen=True)
class Runner:
    ledger: Ledger
    actors: int | None
    titles: str | None

    def run_next(self, steps: Sequence[Step]) -> None:
        """The first step, and any others that can share its evaluation."""
        step, ledger, actors = steps[0], self.ledger, self.actors
        dataset = ledger.dataset.location
        if not isinstance(step, Measurement):
            console.say(f"Next: {step}")
        match step:
            case Download():
                try:
                    named.released_model(step.name)
                except InputError as error:
                    raise InputError(f"{error}. With --no-released it is trained here") from error
            case Training():
                options = asdict(step.recipe)
                options |= options.pop("sizes") | {"workers": 0 if actors == 0 else 1}
                train(dataset=dataset, out=step.out, **options)
            case Labelling():
                dataset = self._with_titles() if "llm" in step.options else dataset
                keys(dataset=dataset, out=step.out, actors=actors, **step.options)
            case Sweeping():
                options = {"space": ledger.recipes.space, "seeds": ledger.seeds, "actors": actors}
                sweep(dataset=dataset, model=step.model, out=step.out, **options)
            case Measurement(conditions=shared):
                alike = (s for s in steps if isinstance(s, Measurement) and s.conditions == shared)
                passes = _PASSES_HERE if actors == 0 else _PASSES_ON_RAY
                self._measure(list(dict.fromkeys(alike))[: max(1, passes // shared.seeds)])

    def _with_titles(self) -> str:
        if not (self.titles and self.ledger.paper_name):
            return self.ledger.dataset.location
        out = storage.join(self.ledger.folder, "dataset")
        prepare(
            paper.fetch(self.ledger.paper_name), format="sequences", out=out, titles=self.titles
        )
        return out

    def _measure(self, steps: list[Measurement]) -> None:
        """`none` is always among the policies, so that each has its paired gain."""
        shared, data = steps[0].conditions, self.ledger.dataset
        policies = tuple(dict.fromkeys([*(step.policy for step in steps), NONE]))
        more = f" and {len(steps) - 1} more" * (len(steps) > 1)
        console.say(f"Next: {steps[0]}{more}, on {storage.name(shared.model)}")
        key = storage.digest([__version__, *(storage.name(step.out) for step in steps)])
        out = storage.join(self.ledger.folder, "runs", key)
        sample = Sample.of(data, shared.max_users, 0)
        setting = Setting(
            data.location, shared.model, NamedRules(), sample=sample, keys=shared.keys
        )
        with storage.publishing(out, EVALUATION, key) as staging:
            if any(policy.evidence for policy in policies):
                setting = running.with_evidence(setting, staging.work, self.actors)
            job = EvaluationJob(
                setting,
                shared.split,
                policies,
                tuple(range(shared.seeds)),
                shared.similarity,
                storage.join(staging.folder, "ranks"),
                storage.join(staging.work, "tallies"),
            )
            fields = running.describe(job, running.run_evaluation(job, self.actors), [])
            storage.write_manifest(staging.folder, EVALUATION, fields)
        source = {"format_version": MEASUREMENT_VERSION, "run": key}
        for step, row in zip(steps, fields["policies"], strict=False):
            storage.write_json(step.out, source | row | {"users": fields["counts"]["users"]})
