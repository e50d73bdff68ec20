"""Keeps `recommend` from writing lists from a broken export, or replacing good ones with them."""

import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.csv

from tta4sr import storage
from tta4sr.data.log_profile import LogProfile
from tta4sr.errors import InputError
from tta4sr.policy.stored import StoredPolicy
from tta4sr.workflows.current_log import CurrentLog

_KEY = b"tta4sr.log"  # in a Parquet file's metadata
_MOST_USERS = 0.7
_MOST_OF_THE_SPAN = 0.7
_EVENTS_BY_HAND = 100
_UNREADABLE = InputError, KeyError, TypeError, ValueError, pa.ArrowException


def note_of(log: CurrentLog) -> dict[bytes, str]:
    """Parquet metadata by which the next night can check its export against this one."""
    if log.shortfall or not log.stored.judged_log:
        return {}
    return {_KEY: json.dumps({"sweep": log.stored.sweep, "log": log.profile.to_json()})}


def noted_log(lists: str, stored: StoredPolicy) -> LogProfile | None:
    """The log that an earlier output was made from, if that was under the same sweep."""
    with suppress(*_UNREADABLE), storage.open_parquet(lists) as file:
        note = json.loads(file.schema_arrow.metadata[_KEY])
        return LogProfile.from_json(note["log"]) if note["sweep"] == stored.sweep else None
    return None


def check_export(log: CurrentLog, out: str) -> None:
    """A log may hold the whole histories of only some users, whom the stored evidence serves."""
    listed = _users_in(out) if log.earlier or log.shortfall else 0
    loses_users = log.profile.users < _MOST_USERS * listed
    if not log.shortfall:
        if loses_users:
            raise InputError(
                f"{out} has lists for {listed:,} users, and {log.location} has only "
                f"{log.profile.users:,}; check the export, or use --force if the change was meant"
            )
        return
    holds_everyone = listed >= _MOST_USERS * log.earlier.users if log.earlier else loses_users
    if holds_everyone:
        raise log.refusal(f"use --force to replace everyone's lists in {out} all the same")
    if log.stored.index_file and log.lag > log.longest_lag:
        raise log.refusal("refresh the policy on the whole log, or use --force for stale evidence")
    if log.stored.replay and log.earlier and _is_cut_in_time(log.profile, log.earlier):
        raise log.refusal("use --force to serve these shortened histories")


def _is_cut_in_time(now: LogProfile, whole: LogProfile) -> bool:
    if now.last is None or whole.first is None or whole.last is None or now.last < whole.first:
        return False
    is_by_hand = now.events <= _EVENTS_BY_HAND and now.last <= whole.last
    return now.span < _MOST_OF_THE_SPAN * whole.span and not is_by_hand


def _users_in(lists: str) -> int:
    """The lists in an earlier output, or 0 if there is none."""
    with suppress(*_UNREADABLE):
        if lists.lower().endswith(".csv"):
            only_ranks = pyarrow.csv.ConvertOptions(include_columns=["rank"])
            with storage.open_binary(lists) as file:
                ranks = pyarrow.csv.read_csv(file, convert_options=only_ranks)
        else:
            ranks = storage.read_table(lists, ["rank"])
        return int((ranks["rank"].to_numpy() == 1).sum())
    return 0
