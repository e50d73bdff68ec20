"""Looks up a table row's result in the output folder, or says which steps must run first.

Each step's output is stored under a digest of its inputs, so finished work is found again and a
changed input never gets an old result. For metrics the inputs include the code, so they are
measured again after a fix. Trained models and a language model's replies are kept when the code
changes, because they cost hours or money.
"""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

from tta4sr import storage
from tta4sr.backbones.card import FORMAT as MODEL
from tta4sr.backbones.card import ModelCard
from tta4sr.data import paper
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import FORMAT as LABELS
from tta4sr.data.key_labels import KeyLabels
from tta4sr.data.protocol import Split
from tta4sr.evaluation.metrics import MAIN_METRIC
from tta4sr.paper.configs import Method, Recipes, Selector, Table
from tta4sr.policy.text import Policy
from tta4sr.report.run_folder import SWEEP
from tta4sr.search.space import SHIPPED
from tta4sr.training.job import CONTRAST_VERSION, read_curve

MEASUREMENT_VERSION = 1


@dataclass(frozen=True)
class Command:
    """Run another tta4sr command, which writes the folder `out`."""

    name: Literal["import", "train", "keys", "sweep"]
    out: str
    options: dict[str, Any]  # those that the row decides
    description: str

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True)
class Conditions:
    """What the policies of one evaluation share. The field names enter stored files' digests."""

    model: str
    split: Split
    seeds: int
    max_users: int | None = None
    keys: str | None = None  # the folder of key-interaction labels
    similarity: bool = False


@dataclass(frozen=True)
class Measurement:
    """Evaluate one policy, and write its metrics to the file `out`."""

    out: str
    conditions: Conditions
    policy: Policy

    def __str__(self) -> str:
        return f"rank {self.conditions.split} users under {self.policy}"


Step = Command | Measurement


class Pending(Exception):
    """A result cannot be given before these steps are done."""

    def __init__(self, *steps: Step) -> None:
        self.steps = steps


@dataclass(frozen=True)
class ResultStore:
    """The finished work for one dataset."""

    folder: str
    dataset: Dataset
    paper_name: str | None  # if the dataset is one of the paper's
    methods: dict[str, Method]
    recipes: Recipes
    seeds: int
    tune_users: int | None
    released: bool
    llm: dict[str, str]  # the options `llm` and `endpoint`, if given
    code: str  # a digest of the code that measures, under which the figures are kept

    def result(self, table: Table, backbone: str, row: str, selector: Selector) -> dict[str, Any]:
        """The row's metrics and times, and notes on its model and labels. Raises Pending."""
        method = self.methods.get(row)
        card = self._model(backbone, method.trained if method else None)
        policy = self._chosen(card, method) if method else Policy.parse(row)
        labels = None
        if selector == "llm":  # only a sample is labelled, and all rows must use the same users
            labels = _labels(self.llm_labelling())
        elif policy.needs_labels:
            labels = self._influence(card, "test")
        labels_folder = labels.location if labels else None
        test = Conditions(card.location, "test", self.seeds, keys=labels_folder)
        result: dict[str, Any] = {}
        if "similarity" in table.columns:
            (result,) = self._measured(replace(test, seeds=1, similarity=True), [policy])
        if table.columns != ["similarity"]:
            result |= self._measured(test, [policy])[0]
        result["inference_minutes"] = result["seconds"] / 60
        if method and method.trained:
            result["training_minutes"] = sum(p.seconds for p in read_curve(card.location)) / 60
        labelled_by = _describe_labels(labels) if labels else ""
        return result | {"origin": _describe_model(card), "labelled_by": labelled_by}

    def with_any_figures(self) -> Self:
        """This store, or if its code has measured nothing, that of the code that measured most."""
        files = storage.all_files(storage.join(self.folder, "figures"), recursive=True)
        codes = Counter(storage.name(storage.parent(file)) for file in files)
        if self.code in codes or not codes:
            return self
        return replace(self, code=max(codes, key=codes.__getitem__))

    def llm_labelling(self) -> Command:
        """Its folder ignores the recipe's options, so that paid-for replies survive a change."""
        return _labelling(self._location("keys", "llm", self.llm), self.recipes.llm | self.llm)

    def _model(self, backbone: str, augment: str | None) -> ModelCard:
        name = f"{backbone}-{self.paper_name}"
        if self.released and augment is None and paper.is_weights(name):
            out = paper.prepared(name)
            step = Command("import", out, {"name": name}, f"fetch and import {name}")
            return ModelCard.open(_output_of(step, MODEL))
        recipe = self.recipes.recipe(self.paper_name or "", backbone, augment or "none")
        title = backbone if recipe.augment == "none" else f"{backbone}-{augment}"
        inputs = asdict(recipe)
        if recipe.augment == "cl4srec":
            inputs["objective"] = CONTRAST_VERSION
        out = self._location("models", title, inputs)
        model = recipe.backbone + _with_augment(recipe.augment)
        description = f"train {model}, up to {recipe.epochs} epochs"
        step = Command("train", out, recipe.as_flags(), description)
        return ModelCard.open(_output_of(step, MODEL))

    def _chosen(self, card: ModelCard, method: Method) -> Policy:
        """The method's best setting on validation."""
        if method.sweep:
            space = storage.resolve_input(SHIPPED.get(self.recipes.space, self.recipes.space))
            inputs = card.fingerprint, storage.sha256(space), self.seeds
            out = self._location(f"sweeps/{self.code}", card.manifest["backbone"], inputs)
            options = {"model": card.location, "space": self.recipes.space, "seeds": self.seeds}
            step = Command("sweep", out, options, "sweep for the best policy")
            swept = storage.read_manifest(_output_of(step, SWEEP), SWEEP)
            views = (row["policy"] for row in swept["policies"] if "views" in row["roles"])
            return Policy.parse(swept["chosen"] if method.with_log else next(views, "none"))
        start = self._chosen(card, self.methods[method.like]) if method.like else None
        candidates = method.candidates(start)
        if len(candidates) == 1:
            return candidates[0]
        validation = Conditions(card.location, "validation", 1, self.tune_users)
        if candidates[0].needs_labels:
            validation = replace(validation, keys=self._influence(card, "validation").location)
        scores = [row[MAIN_METRIC] for row in self._measured(validation, candidates)]
        return candidates[scores.index(max(scores))]

    def _influence(self, card: ModelCard, split: Split) -> KeyLabels:
        max_users = self.tune_users if split == "validation" else None
        options = {"on": split, "max_users": max_users}
        out = self._location("keys", split, [options, card.fingerprint, self.code])
        return _labels(_labelling(out, options | {"model": card.location}))

    def _measured(self, conditions: Conditions, policies: list[Policy]) -> list[dict[str, Any]]:
        inputs = asdict(conditions) | {
            "model": ModelCard.open(conditions.model).fingerprint,
            "keys": conditions.keys and KeyLabels.open(conditions.keys).fingerprint,
        }
        steps = []
        for policy in policies:
            name = policy.parts[0].name
            stem = self._location(f"figures/{self.code}", name, [inputs, str(policy)])
            steps.append(Measurement(f"{stem}.json", conditions, policy))
        if missing := [step for step in steps if not storage.exists(step.out)]:
            raise Pending(*missing)
        files = [step.out for step in steps]
        return [storage.check_version(storage.read_json(f), f, MEASUREMENT_VERSION) for f in files]

    def _location(self, kind: str, title: str, inputs: object) -> str:
        digest = storage.digest([self.dataset.fingerprint, inputs])
        return storage.join(self.folder, kind, f"{title}-{digest}")


def _output_of(step: Command, kind: storage.Format) -> str:
    """Raises Pending if the command has not finished yet."""
    if not storage.exists(storage.join(step.out, kind.manifest)):
        raise Pending(step)
    return step.out


def _labelling(out: str, options: dict[str, Any]) -> Command:
    users, selector = options.get("max_users") or "all", options.get("llm") or "influence"
    description = f"label the key interactions of {users} users by {selector}"
    return Command("keys", out, options, description)


def _labels(step: Command) -> KeyLabels:
    labels = KeyLabels.open(_output_of(step, LABELS))
    if labels.manifest["max_users"] != step.options.get("max_users"):
        raise Pending(step)
    return labels


def _describe_labels(labels: KeyLabels) -> str:
    counts = labels.manifest["counts"]
    return f"{labels.manifest['label']}; {counts['usable']:,} of {counts['asked']:,} users usable"


def _describe_model(card: ModelCard) -> str:
    trained, backbone = card.manifest["trained_on"], card.manifest["backbone"]
    if "recipe" not in trained:
        return f"{backbone}: the authors' released weights."
    recipe = trained["recipe"]
    sizes = "".join(f", {name} {value}" for name, value in recipe["sizes"].items())
    return (
        f"{backbone} trained here{_with_augment(recipe['augment'])}: "
        f"epoch {trained['best_epoch']} of {trained['epochs']}, "
        f"{recipe['loss']}, rate {recipe['learning_rate']}, batch {recipe['batch_size']}{sizes}."
    )


def _with_augment(augment: str) -> str:
    return "" if augment == "none" else f" with {augment}"
