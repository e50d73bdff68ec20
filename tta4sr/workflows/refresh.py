"""`refresh`: counts a policy's evidence from a current log, and updates its table of items."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from tta4sr import storage
from tta4sr.data.dataset import ITEM_TABLE_SCHEMA
from tta4sr.errors import InputError
from tta4sr.inference.candidates import Candidates
from tta4sr.ingest.files import log_files
from tta4sr.options.serving import RefreshOptions
from tta4sr.policy.stored import FORMAT, ITEM_TABLE, StoredPolicy, policy_file
from tta4sr.workflows import console, watch
from tta4sr.workflows.current_log import CurrentLog
from tta4sr.workflows.models import open_model


class _Folder(NamedTuple):
    """What a policy's folder held at one moment."""

    stored: StoredPolicy
    content: bytes  # of its policy.json
    items: pa.Table | None


def refresh_evidence(options: RefreshOptions) -> None:
    out = storage.resolve_output(options.out)
    # `policy` is not among the inputs here: refreshing it in place changes only its tables.
    inputs = [options.input, *([options.titles] if options.titles else [])]
    storage.check_destination(out, FORMAT, [file for one in inputs for file in log_files(one, out)])
    card = open_model(options.model)
    source = storage.read_whole(options.policy, FORMAT, _read)
    stored, log = source.stored, None
    stored.check_model(card, options.force)
    old = _replaced(stored, out)
    items = _items(source, old, options)
    if stored.index_file or stored.last_log:
        last_night = old.stored.last_log if old and old.stored.is_refreshed else None
        log = CurrentLog.read(
            options.input, options.reading, stored, card, options.force, last_night
        )
        log.check_is_whole()
        stored = replace(stored, watch=watch.watched(log, old.stored if old else None))
        log = replace(log, stored=stored)
    with storage.publishing(out, FORMAT) as staging:
        if len(items):
            storage.write_table(file := storage.join(staging.folder, ITEM_TABLE), items)
            log = log and replace(log, stored=replace(stored, item_table=file))
        # Without evidence there is only the log to note, for the next night's checks.
        has_news = log and (log.last_night or log.is_newer or log.shortfall or options.titles)
        if log and (stored.index_file or has_news):
            fresh = log.refreshed(staging.folder, old and old.stored)
            if fresh.index_file:
                fresh.rules.check_ids(Candidates.served(card.catalogue, fresh), options.force)
            fresh.write(staging.folder)
        else:
            stored.with_tables_in(staging.folder)
            storage.write_bytes(storage.join(staging.folder, FORMAT.manifest), source.content)
    if not stored.index_file:
        console.say(f"{stored.policy} uses no evidence, so its rules are written unchanged.")
    if options.titles:
        console.say(f"The table of items has {len(items):,} rows.")
    watch.report(stored, out)
    console.say(f"Policy: {storage.join(out, FORMAT.manifest)}")


def _read(policy: str) -> _Folder:
    file = policy_file(storage.resolve_input(policy))
    stored = StoredPolicy.read(file)
    items = storage.read_table(stored.item_table) if stored.item_table else None
    if items is not None and items.schema != ITEM_TABLE_SCHEMA:
        raise InputError(
            f"{stored.item_table} is not as a policy stores it; move it, and give it as --titles"
        )
    return _Folder(replace(stored, item_table=None), storage.read_bytes(file), items)


def _replaced(stored: StoredPolicy, out: str) -> _Folder | None:
    """The policy in `out`, if it is from the same sweep. A nightly job may start from the sweep's
    folder each time, and then only that one knows what the earlier nights brought."""
    with suppress(InputError):  # there may be nothing, or a policy that no longer opens
        old = _read(out)
        return old if old.stored.sweep == stored.sweep else None
    return None


def _items(source: _Folder, old: _Folder | None, options: RefreshOptions) -> pa.Table:
    from tta4sr.data.build import merged_items, read_item_table

    oldest_first = (old, source) if source.stored.is_refreshed else (source, old)
    tables = [folder.items for folder in oldest_first if folder and folder.items]
    if options.titles:
        given = options.model_dump(include={"encoding", "item"}, exclude_none=True)
        reading = replace(source.stored.reading, **given)
        tables.append(read_item_table(options.titles, reading))
    return merged_items(tables)
