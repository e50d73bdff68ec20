"""Schemas of the files under configs/paper/: the paper's tables, methods and training recipes."""

from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt, TypeAdapter

from tta4sr.backbones import BACKBONES
from tta4sr.data.paper import DATASETS
from tta4sr.errors import InputError, unknown
from tta4sr.policy.text import Part, Policy
from tta4sr.training.job import AugmentName, Recipe

TABLES = (*(f"table-{number}" for number in range(1, 11)), "figure-6")
Selector = Literal["influence", "llm"]
Figures = list[Annotated[float | None, BeforeValidator(lambda text: None if text == "~" else text)]]

_LlmOption = Literal["max_users", "title_length", "max_tokens", "concurrency", "timeout", "retries"]
_AUGMENTS = get_args(AugmentName)
_SIZES = TypeAdapter(dict[Literal["width", "window", "depth", "dropout"], int | float])
_RECIPE = TypeAdapter(Recipe)


def config_file(name: str) -> str:
    packaged = Path(__file__).with_name("yaml")  # a wheel carries the checkout's configs/paper
    folder = packaged if packaged.exists() else Path(__file__).parents[2] / "configs" / "paper"
    return str(folder / f"{name}.yaml")


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Method(_Strict):
    """A named row of the paper's tables, and the settings among which it is tuned."""

    operator: str = "none"
    like: str | None = None  # start from the setting chosen for this other method
    settings: list[str] = [""]
    trained: AugmentName | None = None  # the augmentation to train its model with
    sweep: bool = False
    with_log: bool = True  # or else the sweep's row of views alone

    def candidates(self, start: Policy | None) -> list[Policy]:
        prefix = f"{self.operator}:" if start is None else f"{start},"
        return [Policy((Part.parse(prefix + setting),)) for setting in self.settings]


class Improvement(_Strict):
    """A row with the relative gain of the best of some rows over the best of others."""

    of: list[str]
    over: list[str]


class Table(_Strict):
    title: str
    columns: list[str]
    backbones: list[str] = []
    rows: list[str] = []  # methods, or policies' texts
    selectors: list[Selector] = ["influence"]
    improvements: dict[str, Improvement] = {}
    curve: str | None = None  # the setting to draw the rows against
    paper: dict[str, dict[str, dict[str, Figures]]] = {}  # by dataset, backbone and row
    statistics: dict[str, Figures] = {}  # by dataset


class Recipes(_Strict):
    train: dict[str, dict[str, Any]] = {}
    llm: dict[_LlmOption, PositiveInt] = {}
    space: str = "default"

    def changed_by(self, other: "Recipes") -> "Recipes":
        names = self.train | other.train
        train = {name: self.train.get(name, {}) | other.train.get(name, {}) for name in names}
        return Recipes(train=train, llm=self.llm | other.llm, space=other.space)

    def check(self) -> None:
        """Call this before any work, or a mistake would show only after hours of training."""
        known = ["all", *BACKBONES]
        known += [f"{backbone}-{augment}" for backbone in BACKBONES for augment in _AUGMENTS]
        known += [f"{dataset}/{backbone}" for dataset in DATASETS for backbone in BACKBONES]
        for name in self.train:
            if name not in known:
                raise unknown("model", name, known)
            recipe = self.entry(name)
            if min(recipe.epochs, recipe.validate_every, recipe.learning_rate) <= 0:
                raise InputError(f"{name}: epochs, validate_every and learning_rate must be over 0")

    def entry(self, name: str) -> Recipe:
        return _as_recipe(self.train[name])

    def recipe(self, dataset: str, backbone: str, augment: str) -> Recipe:
        options: dict[str, Any] = {"backbone": backbone, "augment": augment}
        for name in "all", backbone, f"{backbone}-{augment}", f"{dataset}/{backbone}":
            options |= self.train.get(name, {})
        return _as_recipe(options)


def _as_recipe(options: dict[str, Any]) -> Recipe:
    sizes = _SIZES.validate_python(options.get("sizes", {}))
    return _RECIPE.validate_python(options | {"sizes": sizes}, extra="forbid")
