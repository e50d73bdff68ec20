"""Brings the manifests of earlier releases up to the current fields, as they are read.

A migration looks for missing keys, and not at `format_version`: some releases wrote later fields
under an earlier version. It leaves a current manifest as it is, and depends on nothing but the
manifest, since two readings are compared to notice that a folder was replaced.
"""

from collections.abc import Callable
from typing import Any

Manifest = dict[str, Any]
# Before version 4 every row was an event, whatever its kind.
_NO_KINDS: Manifest = {"kind": "none", "target_kind": [], "ignore_kind": []}


def migrated(kind: str, manifest: Manifest) -> Manifest:
    return _MIGRATIONS[kind](manifest) if kind in _MIGRATIONS else manifest


def _dataset(manifest: Manifest) -> Manifest:
    added_later: Manifest = {"log": None, "kinds": [], "other_user": None}
    added_later |= {"descriptions": 0, "categories": 0, "reloads": 0}
    return added_later | manifest | {"options": _reading_options(manifest["options"])}


def _model(manifest: Manifest) -> Manifest:
    """`interface` and `code` stay absent: the fingerprint covers them wherever they are present."""
    unknown = dict.fromkeys(["dataset", "training_rows", "until", "keep_seen"])
    trained_on = unknown | {"through": "training", "options": {}} | manifest.get("trained_on", {})
    if trained_on["options"]:
        trained_on["options"] = _reading_options(trained_on["options"])
    return manifest | {"trained_on": trained_on}


def _reading_options(options: Manifest) -> Manifest:
    """Before `detected` was stored, a time column named like a date is taken to have been."""
    detected = ["time"] if str(options.get("time")).casefold().endswith("date") else []
    return _NO_KINDS | {"merge_duplicates": False, "drop_user": [], "detected": detected} | options


def _policy(manifest: Manifest) -> Manifest:
    """People edit policy.json, and it is validated only after this, so expect any content."""
    added_later: Manifest = {
        "merge_duplicates": False,
        "evidence_until": None,
        "replay": None,
        "nightly": None,
        "fallbacks": [],
        "adapted_sha256": {},
        "only_logged_items": False,
        "code": {},
        "judged_log": None,
        "is_refreshed": False,
        "last_log": None,
        "watch": None,
    }
    if isinstance(manifest.get("replay"), dict):
        manifest["replay"].setdefault("first_refresh", None)
    if (reading := manifest.get("reading")) is None:
        reading = dict.fromkeys(["user", "item", "time", "rating", "date_format", "since"])
        reading |= {"format": "auto", "encoding": "utf-8"}
        reading |= {"drop_user_hashes": [], "max_incomplete": 0.05}
    if isinstance(reading, dict) and not reading.keys() & _NO_KINDS.keys():
        reading = reading | _NO_KINDS
    return added_later | manifest | {"reading": reading}


def _run(manifest: Manifest) -> Manifest:
    """The metrics.json of an evaluation or a sweep."""
    rows, counts = manifest["policies"], manifest["counts"]
    manifest.setdefault("target_kinds", [])
    manifest.setdefault("baseline", "none")
    counts.setdefault("requests", counts["users"])
    counts.setdefault("targets", counts["users"])
    for row in *rows, *manifest.get("validation", {}).get("trials", []):
        row.setdefault("keep_seen", manifest["keep_seen"])  # one rule used to hold for all
    if "started" not in manifest:
        manifest |= {"started": None, "wall_seconds": sum(row["seconds"] for row in rows)}
    if chosen := manifest.get("chosen"):  # a sweep
        manifest.setdefault("decision", "keep" if chosen == "none" else "ship")
        role = next(row["roles"][-1] for row in rows if row["policy"] == chosen)
        manifest["summary"] = {"choice": role, "needs_replay": False} | manifest.get("summary", {})
    return manifest


# By the kind of folder.
_MIGRATIONS: dict[str, Callable[[Manifest], Manifest]] = {
    "dataset": _dataset,
    "model": _model,
    "policy": _policy,
    "evaluation": _run,
    "sweep": _run,
}
