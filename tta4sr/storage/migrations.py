"""Brings the manifests of earlier releases up to the current fields, as they are read.

A migration looks for missing keys, and not at `format_version`: some releases wrote later fields
under an earlier version. It leaves a current manifest as it is, and depends on nothing but the
manifest, since two readings are compared to notice that a folder was replaced.
"""

from collections.abc import Callable
from typing import Any

Manifest = dict[str, Any]


def migrated(kind: str, manifest: Manifest) -> Manifest:
    return _MIGRATIONS[kind](manifest) if kind in _MIGRATIONS else manifest


def _dataset(manifest: Manifest) -> Manifest:
    """Before `detected` was stored, a time column named like a date is taken to have been."""
    options = manifest["options"]
    is_date = str(options["time"]).casefold().endswith("date")
    defaults = {"merge_duplicates": False, "drop_user": [], "detected": ["time"] if is_date else []}
    return {"log": None} | manifest | {"options": defaults | options}


def _policy(manifest: Manifest) -> Manifest:
    """People edit policy.json, and it is validated only after this, so expect any content."""
    added_later: Manifest = {
        "merge_duplicates": False,
        "evidence_until": None,
        "replay": None,
        "nightly": None,
        "only_logged_items": False,
        "code": {},
        "reading": None,
        "judged_log": None,
        "is_refreshed": False,
        "last_log": None,
    }
    if isinstance(manifest.get("replay"), dict):
        manifest["replay"].setdefault("first_refresh", None)
    return added_later | manifest


def _run(manifest: Manifest) -> Manifest:
    """The metrics.json of an evaluation or a sweep."""
    rows = manifest.get("policies", [])
    for row in *rows, *manifest.get("validation", {}).get("trials", []):
        row.setdefault("keep_seen", manifest["keep_seen"])  # one rule used to hold for all
    if "started" not in manifest:
        manifest |= {"started": None, "wall_seconds": sum(row["seconds"] for row in rows)}
    return manifest


# By the kind of folder.
_MIGRATIONS: dict[str, Callable[[Manifest], Manifest]] = {
    "dataset": _dataset,
    "policy": _policy,
    "evaluation": _run,
    "sweep": _run,
}
