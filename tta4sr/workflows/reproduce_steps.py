"""Carries out the steps of `reproduce`, with the workflows of the other commands."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.core.code_digest import code_digest
from tta4sr.data import paper
from tta4sr.data.options import DatasetOptions
from tta4sr.errors import InputError
from tta4sr.evaluation.evaluation import Evaluation, Inputs, Sample
from tta4sr.execution.executor import Executor
from tta4sr.ingest.options import LogOptions
from tta4sr.paper.reproduction.result_store import MEASUREMENT_VERSION, ResultStore
from tta4sr.paper.reproduction.steps import Command, Measurement, Step
from tta4sr.policy.rules import NamedRules
from tta4sr.policy.text import NONE
from tta4sr.workflows import console
from tta4sr.workflows.datasets import prepare
from tta4sr.workflows.key_interactions import label_key_interactions
from tta4sr.workflows.models import released_model
from tta4sr.workflows.ranking_run import RankingRun
from tta4sr.workflows.rule_files import RuleChanges
from tta4sr.workflows.sweep import run_sweep
from tta4sr.workflows.train import run_training


@dataclass(frozen=True)
class StepRunner:
    store: ResultStore
    executor: Executor
    titles: str | None

    def run_next(self, steps: Sequence[Step]) -> None:
        """Run the first step, and any others that can share its evaluation."""
        first = steps[0]
        if isinstance(first, Command):
            self._run_command(first)
            return
        shared = first.conditions
        alike = (s for s in steps if isinstance(s, Measurement) and s.conditions == shared)
        most = max(1, self.executor.passes_per_job // shared.seeds)
        self._measure(list(dict.fromkeys(alike))[:most])

    def _run_command(self, step: Command) -> None:
        console.say(f"Next: {step}")
        dataset, executor = self.store.dataset.location, self.executor
        match step.name:
            case "import":
                try:
                    released_model(**step.options)
                except InputError as error:
                    raise InputError(f"{error}. With --no-released it is trained here") from error
            case "train":
                run_training(dataset, step.out, executor=executor.with_one_worker(), **step.options)
            case "keys":
                dataset = self._with_titles() if "llm" in step.options else dataset
                label_key_interactions(dataset, step.out, executor, **step.options)
            case "sweep":
                rules = RuleChanges(keep_seen=False)  # the paper's, whatever the data
                run_sweep(dataset, out=step.out, executor=executor, rules=rules, **step.options)

    def _with_titles(self) -> str:
        """The paper's datasets have no titles, so a language model gets a copy with --titles."""
        if not (self.titles and self.store.paper_name):
            return self.store.dataset.location
        log, out = paper.fetch(self.store.paper_name), storage.join(self.store.folder, "dataset")
        prepare(log, out, LogOptions(format="sequences"), DatasetOptions(titles=self.titles))
        return out

    def _measure(self, steps: list[Measurement]) -> None:
        """`none` is always among the policies, so that each has its paired gain."""
        shared, data = steps[0].conditions, self.store.dataset
        policies = tuple(dict.fromkeys([*(step.policy for step in steps), NONE]))
        more = f" and {len(steps) - 1} more" * (len(steps) > 1)
        console.say(f"Next: {steps[0]}{more}, on {storage.name(shared.model)}")
        run = storage.digest([code_digest(), *(storage.name(step.out) for step in steps)])
        sample = Sample.of(data, shared.max_users, 0)
        inputs = Inputs(data.location, shared.model, NamedRules(), None, None, sample, shared.keys)
        seeds = tuple(range(shared.seeds))
        asked = Evaluation(inputs, shared.split, policies, seeds, shared.similarity)
        ranking = RankingRun(self.executor, data, ModelCard.open(shared.model))
        with ExitStack() as connections:
            out = storage.join(self.store.folder, "runs", run)
            fields = ranking.publish(asked, out, [], connections)
        source = {"format_version": MEASUREMENT_VERSION, "run": run}
        for step, row in zip(steps, fields["policies"], strict=False):
            storage.write_json(step.out, source | row | {"users": fields["counts"]["users"]})
