"""Finds a row's result among the finished work of one dataset, or says which steps come next.

Work is stored under a digest of its inputs. For figures those include the code, so a fix is never
hidden by a figure from before it. Trained models and a language model's answers are kept across
changes of the code, because they cost hours or money.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from tta4sr import storage
from tta4sr.analysis.metrics import MAIN_METRIC
from tta4sr.analysis.run_folder import SWEEP
from tta4sr.backbones.card import FORMAT as MODEL
from tta4sr.backbones.card import ModelCard
from tta4sr.code_digest import code_digest
from tta4sr.data import paper
from tta4sr.data.dataset import Dataset, Split
from tta4sr.data.key_labels import FORMAT as KEYS
from tta4sr.data.key_labels import KeyLabels
from tta4sr.policy.text import Policy
from tta4sr.reproduction.configs import Method, Recipes, Selector, Table
from tta4sr.reproduction.steps import (
    Conditions,
    Download,
    Labelling,
    Measurement,
    Pending,
    Step,
    Sweeping,
    Training,
)
from tta4sr.search.space import SHIPPED
from tta4sr.training.curve import read_curve

MEASUREMENT_VERSION = 1


@dataclass(frozen=True)
class Result:
    figures: dict[str, Any]  # a row of metrics.json, with its `users` and the times in minutes
    model: ModelCard
    keys: str | None  # who labelled the key interactions, and how many answers were usable


@dataclass(frozen=True)
class Ledger:
    folder: str
    dataset: Dataset
    paper_name: str | None  # if the dataset is one of the paper's
    methods: dict[str, Method]
    recipes: Recipes
    seeds: int
    tune_users: int | None
    released: bool
    llm: dict[str, str] = field(default_factory=dict)  # `llm` and `endpoint`

    def result(self, table: Table, backbone: str, row: str, selector: Selector) -> Result:
        """Raises Pending."""
        method = self.methods.get(row)
        card = self._model(backbone, method.trained if method else None)
        policy = self._chosen(card, method) if method else Policy.parse(row)
        keys = None
        if selector == "llm":  # its users are a sample, so every row must be measured on them
            keys = _labels(self.llm_labelling())
        elif policy.needs_labels:
            keys = self._influence(card, "test")
        test = Conditions(card.location, "test", self.seeds, keys=keys.location if keys else None)
        figures: dict[str, Any] = {}
        if "similarity" in table.columns:
            (figures,) = self._measured(replace(test, seeds=1, similarity=True), [policy])
        if table.columns != ["similarity"]:
            figures |= self._measured(test, [policy])[0]
        figures["inference_minutes"] = figures["seconds"] / 60
        if method and method.trained:
            figures["training_minutes"] = sum(p.seconds for p in read_curve(card.location)) / 60
        return Result(figures, card, _describe(keys) if keys else None)

    def llm_labelling(self) -> Labelling:
        """One folder whatever the options, since it caches answers that may have cost money."""
        return Labelling(self._place("keys", "llm", self.llm), self.recipes.llm | self.llm)

    def _model(self, backbone: str, augment: str | None) -> ModelCard:
        name = f"{backbone}-{self.paper_name}"
        if self.released and augment is None and paper.is_weights(name):
            return ModelCard.open(_done(paper.prepared(name), MODEL, Download(name)))
        recipe = self.recipes.recipe(self.paper_name or "", backbone, augment or "none")
        title = backbone if recipe.augment == "none" else f"{backbone}-{augment}"
        out = self._place("models", title, asdict(recipe))
        return ModelCard.open(_done(out, MODEL, Training(out, recipe)))

    def _chosen(self, card: ModelCard, method: Method) -> Policy:
        if method.sweep:
            space = storage.resolve_input(SHIPPED.get(self.recipes.space, self.recipes.space))
            inputs = card.fingerprint, storage.sha256(space), self.seeds
            out = self._place(f"sweeps/{code_digest()}", card.manifest["backbone"], inputs)
            _done(out, SWEEP, Sweeping(out, card.location))
            return Policy.parse(storage.read_manifest(out, SWEEP)["chosen"])
        start = self._chosen(card, self.methods[method.like]) if method.like else None
        candidates = method.candidates(start)
        if len(candidates) == 1:
            return candidates[0]
        keys = self._influence(card, "validation").location if candidates[0].needs_labels else None
        validation = Conditions(card.location, "validation", 1, self.tune_users, keys)
        scores = [row[MAIN_METRIC] for row in self._measured(validation, candidates)]
        return candidates[scores.index(max(scores))]

    def _influence(self, card: ModelCard, split: Split) -> KeyLabels:
        max_users = self.tune_users if split == "validation" else None
        options = {"on": split, "max_users": max_users}
        out = self._place("keys", split, [options, card.fingerprint, code_digest()])
        return _labels(Labelling(out, options | {"model": card.location}))

    def _measured(self, conditions: Conditions, policies: list[Policy]) -> list[dict[str, Any]]:
        inputs = asdict(conditions) | {
            "model": ModelCard.open(conditions.model).fingerprint,
            "keys": conditions.keys and KeyLabels.open(conditions.keys).fingerprint,
        }
        files = [
            self._place(f"figures/{code_digest()}", p.parts[0].name, [inputs, str(p)]) + ".json"
            for p in policies
        ]
        steps = map(Measurement, files, [conditions] * len(files), policies)
        if missing := [step for step in steps if not storage.exists(step.out)]:
            raise Pending(*missing)
        return [storage.check_version(storage.read_json(f), f, MEASUREMENT_VERSION) for f in files]

    def _place(self, kind: str, title: str, inputs: object) -> str:
        key = storage.digest([self.dataset.fingerprint, inputs])
        return storage.join(self.folder, kind, f"{title}-{key}")


def _done(folder: str, kind: storage.Format, step: Step) -> str:
    if not storage.exists(storage.join(folder, kind.manifest)):
        raise Pending(step)
    return folder


def _labels(step: Labelling) -> KeyLabels:
    keys = KeyLabels.open(_done(step.out, KEYS, step))
    if keys.manifest["max_users"] != step.options.get("max_users"):
        raise Pending(step)
    return keys


def _describe(keys: KeyLabels) -> str:
    counts = keys.manifest["counts"]
    return f"{keys.manifest['label']}; {counts['usable']:,} of {counts['asked']:,} users usable"
