"""`refresh`: builds a policy's evidence again, from a current log."""

from dataclasses import replace

from tta4sr import storage
from tta4sr.errors import InputError
from tta4sr.evidence.events import known_events
from tta4sr.ingest import files
from tta4sr.ingest.options import LogOptions
from tta4sr.policy.stored import FORMAT, INDEX_FILE, StoredPolicy
from tta4sr.sequences import Sequences
from tta4sr.workflows import console
from tta4sr.workflows.current_log import read_log
from tta4sr.workflows.models import open_model


def refresh_evidence(
    model: str, policy: str, input: str, out: str, force: bool, reading: LogOptions
) -> None:
    out = storage.resolve_output(out)
    storage.check_destination(out, FORMAT)
    files.find_files(input)
    card = open_model(model)
    stored = StoredPolicy.read(storage.resolve_input(policy))
    stored.check_model(card, force)
    if not stored.policy.evidence:
        raise InputError(f"{stored.policy} uses no evidence, so there is nothing to refresh")

    from tta4sr.evidence.index import Index

    log = read_log(input, reading, stored.histories, card, force)
    lists = log["items"].combine_chunks()
    numbers = card.catalogue.numbers(lists.flatten())
    times = Sequences.from_arrow(log["times"]).values if "times" in log.column_names else None
    users = lists.value_parent_indices().to_numpy()
    events = known_events(users, numbers, times, card.catalogue.ids.to_pylist())
    with storage.publishing(out, FORMAT) as staging:
        file = storage.join(staging.folder, INDEX_FILE)
        Index.build(events, stored.policy.sources).write(file)
        replace(stored, index_file=file).write(staging.folder)
    console.say(
        f"Indexed {len(events.items):,} events; {len(numbers) - len(events.items):,} have an "
        f"item that the model does not know.\nPolicy: {storage.join(out, FORMAT.manifest)}"
    )
