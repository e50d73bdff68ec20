"""`tta4sr prepare`."""

from pathlib import PurePath
from typing import Annotated, Any

from pydantic import Field

from tta4sr import storage
from tta4sr.commands.arguments import Location, command
from tta4sr.commands.console import say
from tta4sr.data import paper
from tta4sr.data.options import DatasetOptions, LogFormat, LogOptions


@command
def prepare(
    log: Annotated[Location, Field(description="A sequence file, or one of the paper's names.")],
    *,
    out: Annotated[Location, Field(description="The dataset folder to write.")],
    format: Annotated[LogFormat, Field(description="The log's layout.")] = "auto",
    min_count: Annotated[int, Field(ge=1, description="The k of the k-core.")] = 5,
) -> dict[str, Any]:
    """Turn a log into a dataset."""
    source = storage.resolve_input(log)
    if paper.is_dataset(log) and not storage.exists(source):
        source = paper.fetch(log)
    from tta4sr.data.build import build_dataset

    out = storage.resolve_output(out)
    options = DatasetOptions(min_count)
    manifest = build_dataset(source, out, LogOptions(format), options, PurePath(log).stem)
    say("{users:,} users, {items:,} items, {interactions:,} interactions".format(**manifest))
    return manifest
