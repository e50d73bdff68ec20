"""Each command's options: one class, from which come its Python arguments, its flags and its
config keys. This file has their base class, and the options that several commands share.

A class's docstring is its command's help, and the string in a field's `Annotated` is the flag's.
"""

import inspect
import os
import reprlib
from collections.abc import Sequence
from datetime import date
from enum import Enum
from functools import cached_property
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from tta4sr.backbones.catalogue import Catalogue
from tta4sr.core.ids import as_ids, is_sequence
from tta4sr.errors import InputError
from tta4sr.execution.executor import Executor, executor_for
from tta4sr.ingest.dates import parse_date_flag
from tta4sr.ingest.id_checks import read_rule_list
from tta4sr.ingest.options import LogFormat, LogOptions
from tta4sr.policy.rules import CandidateRules


class Options(BaseModel):
    """Values are converted and checked on construction. A mistake raises InputError."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    positional: ClassVar[str | None] = None  # the field that is given without a flag

    def __init__(self, **given: Any) -> None:
        try:
            super().__init__(**given)
        except ValidationError as error:
            first = error.errors()[0]
            label, problem = self.label(str(first["loc"][0])), first["msg"].replace("Input", "it")
            if first["type"] == "missing":
                raise InputError(f"{label} is required") from None
            raise InputError(f"{label} {reprlib.repr(first['input'])}: {problem}") from None
        self.check()

    def check(self) -> None:
        """Override this to refuse, before any work, what no single field's type can."""

    @classmethod
    def fields(cls) -> dict[str, FieldInfo]:
        """In the order of the help: the command's own fields, then the shared ones."""
        names = (name for base in cls.__mro__ for name in inspect.get_annotations(base))
        return {name: cls.model_fields[name] for name in names if name in cls.model_fields}

    @classmethod
    def label(cls, name: str) -> str:
        """A field's name on the command line."""
        return name.upper() if name == cls.positional else "--" + name.replace("_", "-")

    @classmethod
    def help(cls, name: str) -> str:
        return [mark for mark in cls.model_fields[name].metadata if isinstance(mark, str)][-1]


class InMemory(Enum):
    """In a location's `Annotated`: what a Python caller may give in place of a file."""

    FRAME = "frame.parquet"
    IDS = "ids.txt"


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_text(value: Any) -> Any:
    """From Python, a column's number or a date may come as an int or a datetime."""
    return str(value) if isinstance(value, int | date) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | os.PathLike) else value


Location = Annotated[str, Field(min_length=1), BeforeValidator(_path_as_text)]
Text = Annotated[str | None, BeforeValidator(_as_text)]
OneOrMore = BeforeValidator(_as_list)
Texts = Annotated[Sequence[str], OneOrMore]
Names = Annotated[  # from Python they may be whole numbers
    Sequence[str], BeforeValidator(lambda names: as_ids(names if is_sequence(names) else [names]))
]
Locations = Annotated[Sequence[Location], OneOrMore, Field(min_length=1)]
Positive = Annotated[int, Field(ge=1)]
NotNegative = Annotated[int, Field(ge=0)]
MaxUsers = Annotated[Positive | None, "Use a seeded sample of this many users."]
DatasetFlag = Annotated[Location, "A folder from `prepare`, or beauty, sports, home or yelp."]
ModelFlag = Annotated[Location, "A folder from `import` or `train`, or a name like sasrec-beauty."]
BatchSize = Annotated[Positive | None, "The most users in a batch."]
Seed = Annotated[int, Field(ge=0, lt=2**31), "Fixes every random choice."]
# `demo` and `reproduce` give None: they have no --force, so their errors must not suggest it.
Discard = Annotated[bool | None, "Discard the unfinished work of a run with other options."]


class ActorFlags(Options):
    actors: Annotated[
        NotNegative | None, "Default: one per GPU, or else per CPU. 0: here, without Ray."
    ] = None

    @cached_property
    def executor(self) -> Executor:
        return executor_for(self.actors)


class RuleFlags(Options):
    keep_seen: Annotated[
        bool | None,
        "Let items of the history be candidates. Default: the policy's own rule, else the model's. "
        "A sweep of a log with repeats tries both.",
    ] = None
    allow: Annotated[
        Location | None,
        InMemory.IDS,
        "A file of item ids, one a line: only these, within a policy's own.",
    ] = None
    deny: Annotated[
        Location | None,
        InMemory.IDS,
        "A file of item ids, one a line: never these, nor a policy's own.",
    ] = None

    def rules_over(
        self, base: CandidateRules, candidates: Catalogue, force: bool = False
    ) -> CandidateRules:
        """A policy's own rules, changed by the flags that were given."""
        allow, deny = (
            read_rule_list(file, candidates.ids.to_pylist()) if file else None
            for file in (self.allow, self.deny)
        )
        rules = base.overridden(self.keep_seen, allow, deny)
        rules.check_ids(candidates, force)
        rules.resolve(candidates)  # refuses lists that leave no item
        return rules


class ReadingFlags(Options):
    encoding: Annotated[str | None, "Of text files, such as cp1252. Default: utf-8."] = None
    format: Annotated[LogFormat | None, "Needed only where the file cannot say."] = None
    user: Annotated[Text, "The user column's name, or its number from 1."] = None
    item: Annotated[Text, "The item column's name or number."] = None
    time: Annotated[Text, "The time column's name or number."] = None
    rating: Annotated[Text, "The rating column's name or number."] = None
    kind: Annotated[Text, "The name or number of the column of event kinds, or none."] = None
    date_format: Annotated[
        str | None,
        "How the log spells times: day-first, month-first, year-first, s, ms, us, ns, excel, or a "
        "pattern such as '%d.%m.%Y %H:%M'.",
    ] = None
    min_rating: Annotated[float | None, "Drop events that are rated lower."] = None
    since: Annotated[Text, "Drop events before this date, such as 2024-01-31."] = None
    until: Annotated[Text, "Drop events from this date on."] = None
    drop_user: Annotated[Names, "Drop this user's rows, such as those of `guest`. May repeat."] = ()
    ignore_kind: Annotated[Names, "Drop the events of this kind. May repeat."] = ()
    max_incomplete: Annotated[
        float | None,
        Field(ge=0, le=1),
        "The share of rows that may lack a user, an item or a time. Default: 0.05.",
    ] = None

    @property
    def reading(self) -> dict[str, Any]:
        """Only the flags that were given, as fields of `LogOptions`. A policy has the others."""
        flags = {name: getattr(self, name) for name in ReadingFlags.model_fields}
        flags |= {name: tuple(flags[name]) or None for name in ("drop_user", "ignore_kind")}
        flags |= {name: parse_date_flag(flags[name], f"--{name}") for name in ("since", "until")}
        return {name: value for name, value in flags.items() if value is not None}

    def check(self) -> None:
        LogOptions(**self.reading)
