"""`refresh`: builds a policy's evidence again, from a current log."""

from contextlib import suppress

from tta4sr import storage
from tta4sr.data.log_profile import LogProfile
from tta4sr.errors import InputError
from tta4sr.inference.candidates import Candidates
from tta4sr.ingest.finding import log_files
from tta4sr.options.serving import RefreshOptions
from tta4sr.policy.stored import FORMAT, StoredPolicy, policy_file
from tta4sr.workflows import console
from tta4sr.workflows.current_log import CurrentLog
from tta4sr.workflows.models import open_model


def refresh_evidence(options: RefreshOptions) -> None:
    out = storage.resolve_output(options.out)
    # `policy` is not among the inputs here: refreshing it in place changes only its evidence.
    storage.check_destination(out, FORMAT, log_files(options.input, out))
    card = open_model(options.model)
    stored, content = storage.read_whole(options.policy, FORMAT, _read)
    stored.check_model(card, options.force)
    log = None
    if stored.index_file or stored.last_log:
        log = CurrentLog.read(
            options.input, options.reading, stored, card, options.force, _last_night(stored, out)
        )
        log.check_is_whole()
    with storage.publishing(out, FORMAT) as staging:
        # Without evidence there is only the log to note, for the next night's checks.
        if log and (stored.index_file or log.last_night or log.is_newer or log.shortfall):
            fresh = log.refreshed(staging.folder)
            if fresh.index_file:
                fresh.rules.check_ids(Candidates.served(card.catalogue, fresh), options.force)
            fresh.write(staging.folder)
        else:
            stored.with_tables_in(staging.folder)
            storage.write_bytes(storage.join(staging.folder, FORMAT.manifest), content)
    if not stored.index_file:
        console.say(f"{stored.policy} uses no evidence, so its rules are written unchanged.")
    console.say(f"Policy: {storage.join(out, FORMAT.manifest)}")


def _read(policy: str) -> tuple[StoredPolicy, bytes]:
    file = policy_file(storage.resolve_input(policy))
    return StoredPolicy.read(file), storage.read_bytes(file)


def _last_night(stored: StoredPolicy, out: str) -> LogProfile | None:
    """The log of the policy in `out`, if that was refreshed from the same sweep."""
    with suppress(InputError):  # there may be nothing, or a policy that no longer opens
        old = StoredPolicy.read(out)
        return old.last_log if old.is_refreshed and old.sweep == stored.sweep else None
    return None
