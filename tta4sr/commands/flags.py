"""The flags that several commands share. A string in an `Annotated` is the flag's help."""

import os
from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from tta4sr.commands.decorator import FlagGroup
from tta4sr.commands.in_memory import OR_IDS
from tta4sr.core.ids import as_ids, is_sequence
from tta4sr.execution import executor_for
from tta4sr.execution.executor import Executor
from tta4sr.ingest.dates import parse_date_flag
from tta4sr.ingest.options import LogFormat, LogOptions
from tta4sr.workflows.rule_files import RuleChanges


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
Locations = Annotated[Sequence[Location], OneOrMore, Field(min_length=1)]
Positive = Annotated[int, Field(ge=1)]
NotNegative = Annotated[int, Field(ge=0)]
MaxUsers = Annotated[Positive | None, "Use a seeded sample of this many users."]
Dataset = Annotated[Location, "A folder from `prepare`, or beauty, sports, home or yelp."]
Model = Annotated[Location, "A folder from `import` or `train`, or a name like sasrec-beauty."]
BatchSize = Annotated[Positive | None, "The most users in a batch."]
Seed = Annotated[int, Field(ge=0, lt=2**31), "Fixes every random choice."]
Force = Annotated[bool, "Go on though the model or the log does not fit the policy."]
Discard = Annotated[bool, "Discard the unfinished work of a run with other options."]


def _executor(
    *,
    actors: Annotated[
        NotNegative | None, "Default: one per GPU, or else per CPU. 0: here, without Ray."
    ] = None,
) -> Executor:
    return executor_for(actors)


def _rules(
    *,
    keep_seen: Annotated[
        bool | None,
        "Let items of the history be candidates. Default: the policy's own rule, else the model's. "
        "A sweep of a log with repeats tries both.",
    ] = None,
    allow: Annotated[
        Location | None,
        OR_IDS,
        "A file of item ids, one a line: only these, within a policy's own.",
    ] = None,
    deny: Annotated[
        Location | None, OR_IDS, "A file of item ids, one a line: never these, nor a policy's own."
    ] = None,
) -> RuleChanges:
    return RuleChanges(keep_seen, allow, deny)


def _reading(
    *,
    encoding: Annotated[str | None, "Of text files, such as cp1252. Default: utf-8."] = None,
    format: Annotated[LogFormat | None, "Needed only where the file cannot say."] = None,
    user: Annotated[Text, "The user column's name, or its number from 1."] = None,
    item: Annotated[Text, "The item column's name or number."] = None,
    time: Annotated[Text, "The time column's name or number."] = None,
    rating: Annotated[Text, "The rating column's name or number."] = None,
    date_format: Annotated[
        str | None,
        "How the log spells times: day-first, month-first, year-first, s, ms, us, ns, excel, or a "
        "pattern such as '%d.%m.%Y %H:%M'.",
    ] = None,
    min_rating: Annotated[float | None, "Drop events that are rated lower."] = None,
    since: Annotated[Text, "Drop events before this date, such as 2024-01-31."] = None,
    until: Annotated[Text, "Drop events from this date on."] = None,
    drop_user: Annotated[
        Sequence[str],
        BeforeValidator(lambda users: as_ids(users if is_sequence(users) else [users])),
        "Drop this user's rows, such as those of `guest`. May repeat.",
    ] = (),
    max_incomplete: Annotated[
        float | None,
        Field(ge=0, le=1),
        "The share of rows that may lack a user, an item or a time. Default: 0.05.",
    ] = None,
) -> dict[str, Any]:
    """Only the flags that were given, as fields of `LogOptions`. A policy supplies the others."""
    flags = dict(locals())
    flags["drop_user"] = tuple(drop_user) or None
    flags |= {name: parse_date_flag(flags[name], f"--{name}") for name in ("since", "until")}
    given = {name: value for name, value in flags.items() if value is not None}
    LogOptions(**given)  # refuses a mistake before any work
    return given


Actors = Annotated[Executor, FlagGroup(_executor)]
Rules = Annotated[RuleChanges, FlagGroup(_rules)]
Reading = Annotated[dict[str, Any], FlagGroup(_reading)]
