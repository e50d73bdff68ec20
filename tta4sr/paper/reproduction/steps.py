"""The steps that `reproduce` may have to run before it can fill a row of a table."""

from dataclasses import dataclass
from typing import Any, Literal

from tta4sr.data.requests import Split
from tta4sr.policy.text import Policy


@dataclass(frozen=True)
class Command:
    """Run another tta4sr command, which writes the folder `out`."""

    name: Literal["import", "train", "keys", "sweep"]
    out: str
    options: dict[str, Any]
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
