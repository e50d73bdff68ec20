"""The flags that say which items may be recommended."""

from typing import Annotated

import pyarrow as pa
from pydantic import Field

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.commands import console
from tta4sr.commands.arguments import Location
from tta4sr.errors import InputError
from tta4sr.inference.rules import NamedRules
from tta4sr.sequences import PAD

KeepSeen = Annotated[
    bool | None, Field(description="Let items of the history be candidates. Default: no.")
]
Allow = Annotated[Location | None, Field(description="A file of item ids, one a line: only these.")]
Deny = Annotated[Location | None, Field(description="A file of item ids, one a line: never these.")]
Force = Annotated[bool, Field(description="Use a policy that was tuned for other weights.")]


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
        if len(strangers) == len(ids):
            raise InputError(f"the model knows no id in {location}, {example}; give one id a line")
        console.warn(f"the model does not know {len(strangers):,} ids in {location}, {example}")
    return ids
