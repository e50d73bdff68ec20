"""The rules that a policy is judged and served under, from flags and files."""

from typing import Annotated

import pyarrow as pa
from pydantic import Field

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.commands import console
from tta4sr.commands.arguments import Location
from tta4sr.data.options import LogOptions
from tta4sr.errors import InputError
from tta4sr.inference.rules import NamedRules
from tta4sr.inference.stored_policy import HistoryRules
from tta4sr.sequences import PAD

KeepSeen = Annotated[
    bool | None, Field(description="Let items of the history be candidates. Default: no.")
]
Allow = Annotated[Location | None, Field(description="A file of item ids, one a line: only these.")]
Deny = Annotated[Location | None, Field(description="A file of item ids, one a line: never these.")]
Force = Annotated[bool, Field(description="Go on though the model does not fit the policy or log.")]


def read_rules(
    base: NamedRules, card: ModelCard, keep_seen: bool | None, allow: str | None, deny: str | None
) -> NamedRules:
    """`base` with the flags that were given, checked against the model's items."""
    rules = base.overridden(keep_seen, _read_ids(allow, card), _read_ids(deny, card))
    rules.resolve(card.catalogue)
    return rules


def _read_ids(location: str | None, card: ModelCard) -> tuple[str, ...] | None:
    if location is None:
        return None
    try:
        text = storage.read_bytes(storage.resolve_input(location)).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{location} is not UTF-8 text; save it as UTF-8") from error
    ids = tuple(dict.fromkeys(filter(None, map(str.strip, text.splitlines()))))
    numbers = card.catalogue.numbers(pa.array(ids, pa.string()))
    if strangers := [item for item, number in zip(ids, numbers, strict=True) if number == PAD]:
        example = f"such as {strangers[0]!r:.60}"
        console.warn(f"the model does not know {len(strangers):,} ids in {location}, {example}")
    return ids


def read_log(
    given: str, options: LogOptions, judged: HistoryRules, card: ModelCard, force: bool
) -> pa.Table:
    """A log's histories, made as those that a policy was judged on."""
    from tta4sr.data.histories import read_histories

    if judged.min_rating is not None and options.min_rating is None:
        console.warn(
            f"the policy was judged on events rated {judged.min_rating:g} or more; "
            "give --min-rating, unless this log holds no others"
        )
    histories = read_histories(given, judged.applied_to(options))
    items = histories["items"].combine_chunks().flatten()
    if not force and (card.catalogue.numbers(items) == PAD).all():
        raise InputError(
            f"the model knows no item of {given}, such as {items[0].as_py()!r:.60}; "
            "check --item and --model, or use --force"
        )
    return histories
