"""`refresh`: builds a policy's evidence again, from a current log."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from tta4sr import storage
from tta4sr.answers.table_file import ANSWERS_FILE
from tta4sr.errors import InputError
from tta4sr.ingest.finding import log_files
from tta4sr.policy.stored import FORMAT, StoredPolicy, policy_file
from tta4sr.workflows import console
from tta4sr.workflows.current_log import CurrentLog
from tta4sr.workflows.models import open_model


def refresh_evidence(
    model: str, policy: str, input: str, out: str, force: bool, reading: dict[str, Any]
) -> None:
    out = storage.resolve_output(out)
    # `policy` is not among the inputs here: refreshing it in place changes only its evidence.
    storage.check_destination(out, FORMAT, log_files(input, out))
    card = open_model(model)
    stored, content = storage.read_whole(policy, FORMAT, _read)
    stored.check_model(card, force)
    if not stored.index_file:
        with storage.publishing(out, FORMAT) as staging:
            storage.write_bytes(storage.join(staging.folder, FORMAT.manifest), content)
            if stored.answers_file:
                with suppress(InputError, OSError):  # a cache, which can be computed again
                    storage.copy(stored.answers_file, storage.join(staging.folder, ANSWERS_FILE))
        console.say(f"{stored.policy} uses no evidence, so it is written unchanged.")
    else:
        log = CurrentLog.read(input, reading, _with_latest_log(stored, out), card, force)
        log.check_is_whole(force)
        with storage.publishing(out, FORMAT) as staging:
            log.refreshed(staging.folder).write(staging.folder)
    console.say(f"Policy: {storage.join(out, FORMAT.manifest)}")


def _read(policy: str) -> tuple[StoredPolicy, bytes]:
    file = policy_file(storage.resolve_input(policy))
    return StoredPolicy.read(file), storage.read_bytes(file)


def _with_latest_log(stored: StoredPolicy, out: str) -> StoredPolicy:
    """A nightly job starts from the sweep's folder each time, so last night's log is in `out`."""
    with suppress(InputError):  # there may be nothing, or a policy that no longer opens
        old = StoredPolicy.read(out)
        is_same_sweep = all(
            getattr(old, name) == getattr(stored, name)
            for name in ("judged_log", "model_fingerprint")
        )
        is_later = not stored.is_refreshed or (old.evidence_until or 0) > (
            stored.evidence_until or 0
        )
        if is_same_sweep and old.is_refreshed and is_later:
            return replace(stored, last_log=old.last_log, is_refreshed=True)
    return stored
