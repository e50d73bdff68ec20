"""`refresh`: builds a policy's evidence again, from a current log."""

from dataclasses import replace

from tta4sr import storage
from tta4sr.answers.table_file import ANSWERS_FILE
from tta4sr.backbones.card import ModelCard
from tta4sr.evidence.events import Events
from tta4sr.inference.candidates import number_log
from tta4sr.ingest.dates import format_date
from tta4sr.ingest.finding import log_files
from tta4sr.ingest.options import LogOptions
from tta4sr.policy.stored import FORMAT, INDEX_FILE, StoredPolicy, policy_file
from tta4sr.workflows import console
from tta4sr.workflows.current_log import read_log
from tta4sr.workflows.models import open_model


def refresh_evidence(
    model: str, policy: str, input: str, out: str, force: bool, reading: LogOptions
) -> None:
    out = storage.resolve_output(out)
    # `policy` is not among the inputs here: refreshing it in place changes only its evidence.
    storage.check_destination(out, FORMAT, log_files(input, out))
    card = open_model(model)
    stored = StoredPolicy.read(storage.resolve_input(policy))
    stored.check_model(card, force)
    if not stored.policy.evidence:
        with storage.publishing(out, FORMAT) as staging:
            given = policy_file(storage.resolve_input(policy))
            storage.copy(given, storage.join(staging.folder, FORMAT.manifest))
            if stored.answers_file:
                storage.copy(stored.answers_file, storage.join(staging.folder, ANSWERS_FILE))
        console.say(f"{stored.policy} uses no evidence, so it is written unchanged.")
    else:
        from tta4sr.evidence.index import Index

        events = _read_events(input, reading, stored, card, force)
        with storage.publishing(out, FORMAT) as staging:
            file = storage.join(staging.folder, INDEX_FILE)
            Index.build(events, stored.policy.sources).write(file)
            replace(stored, index_file=file, evidence_until=events.until).write(staging.folder)
    console.say(f"Policy: {storage.join(out, FORMAT.manifest)}")


def _read_events(
    input: str, reading: LogOptions, stored: StoredPolicy, card: ModelCard, force: bool
) -> Events:
    """Only a policy that was judged by replay takes in items that the model does not know."""
    is_open = stored.replay is not None
    log = read_log(input, reading, stored.histories, card.catalogue, force or is_open)
    until = reading.until
    if until is None and log.times is not None:
        until = int(log.times.max()) + 1
    _, events = number_log(card.catalogue, log.item_ids, log.items, log.times, is_open)
    unknown = len(log.items.values) - int((events.items < len(card.catalogue)).sum())
    if unknown == len(log.items.values):
        console.warn(f"the model knows no item of {input}; check --item and --model")
    moment = "" if until is None else f" before {format_date(until)}"
    console.say(
        f"Indexed {len(events.items):,} events{moment}; {unknown:,} of the log's have an item that "
        f"the model does not know, and were {'kept' if is_open else 'left out'}."
    )
    return replace(events, until=until)
