"""The units of work. Each has a place in the output folder, named by all that it depends on, so
that finished work is found again and a changed input never meets an old result."""

from dataclasses import dataclass
from typing import Any

from tta4sr.data.dataset import Split
from tta4sr.policy.text import Policy
from tta4sr.training.recipe import Recipe


@dataclass(frozen=True)
class Training:
    out: str
    recipe: Recipe

    def __str__(self) -> str:
        augment = "" if self.recipe.augment == "none" else f" with {self.recipe.augment}"
        return f"train {self.recipe.backbone}{augment}, up to {self.recipe.epochs} epochs"


@dataclass(frozen=True)
class Download:
    name: str

    def __str__(self) -> str:
        return f"fetch and import {self.name}"


@dataclass(frozen=True)
class Labelling:
    out: str
    options: dict[str, Any]  # of `tta4sr keys`

    def __str__(self) -> str:
        selector = self.options.get("llm") or "influence"
        users = self.options.get("max_users") or "all"
        return f"label the key interactions of {users} users by {selector}"


@dataclass(frozen=True)
class Sweeping:
    out: str
    model: str

    def __str__(self) -> str:
        return "sweep for the best policy"


@dataclass(frozen=True)
class Conditions:
    """What the policies of one evaluation share."""

    model: str
    split: Split
    seeds: int
    max_users: int | None = None
    keys: str | None = None
    similarity: bool = False


@dataclass(frozen=True)
class Measurement:
    out: str
    conditions: Conditions
    policy: Policy

    def __str__(self) -> str:
        return f"rank {self.conditions.split} users under {self.policy}"


Step = Training | Download | Labelling | Sweeping | Measurement


class Pending(Exception):
    """A result cannot be given before these steps are done."""

    def __init__(self, *steps: Step) -> None:
        self.steps = steps
