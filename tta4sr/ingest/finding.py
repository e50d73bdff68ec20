"""Finds a log's files, on a disk or in S3."""

import glob
from fnmatch import fnmatch
from pathlib import Path

from tta4sr import storage
from tta4sr.errors import InputError
from tta4sr.storage import s3

_NOT_DATA = ".*", "_*", "readme*", "desktop.ini", "thumbs.db", "*_$folder$"  # such as _SUCCESS
# Such a folder keeps the files of deleted rows, and only its own log says which those are.
_TABLE_MARKERS = {"_delta_log": "Delta", ".hoodie": "Hudi"}


def find_files(given: str) -> list[str]:
    """A file, the files under a folder, or the matches of a glob, in the order of their names."""
    location = storage.resolve_input(given)
    matches = [location] if storage.exists(location) else sorted(_glob(given, location))
    files_under = _s3_files if storage.is_s3(location) else _local_files
    files = [file for match in matches for file in files_under(match)]
    if not files:
        cause = "holds no files" if storage.exists(location) else "does not exist"
        raise InputError(f"{given} {cause}; give a file, a folder or a quoted glob")
    if files != [location]:
        _refuse_versioned_tables(files)
    return list(dict.fromkeys(files))


def log_files(given: str, out: str) -> list[str]:
    """`find_files`, which also refuses an `out` that the next run would read as part of the log."""
    location, files = storage.resolve_input(given), find_files(given)
    wanted, parts = location.split("/"), out.split("/")
    if "**" in wanted:
        matches = fnmatch(out, location.replace("**/", "*"))
    else:
        matches = len(parts) >= len(wanted) and all(map(fnmatch, parts, wanted))
    if storage.is_within(out, location) or (matches and not storage.exists(location)):
        where = "the log itself" if out in files else f"inside the log {given}"
        raise InputError(f"--out {out} is {where}; choose another place")
    return files


def _is_data(name: str) -> bool:
    return not any(fnmatch(name.lower(), pattern) for pattern in _NOT_DATA)


def _glob(given: str, location: str) -> list[str]:
    """A wildcard skips what a folder skips, unless the pattern spells such a name out."""
    if storage.is_s3(location):
        matches = s3.glob(location)
    else:
        pattern = str(Path(given).expanduser())
        matches = glob.glob(pattern, recursive=True) or glob.glob(location, recursive=True)  # noqa: PTH207
    spelled = [name for name in f"{given}/{location}".split("/") if not _is_data(name)]

    def is_wanted(name: str) -> bool:
        return _is_data(name) or any(fnmatch(name, pattern) for pattern in spelled)

    return [match for match in matches if all(map(is_wanted, match.split("/")))]


def _local_files(location: str) -> list[str]:
    path = Path(location)
    if path.is_file():
        return [str(path.resolve())]
    if not path.is_dir():
        raise InputError(f"{path} is not a regular file; save the log to a file first")
    entries = [entry for entry in sorted(path.iterdir()) if _is_data(entry.name)]
    return [file for entry in entries for file in _local_files(str(entry))]


def _s3_files(location: str) -> list[str]:
    if s3.info(location).is_file:
        return [location]
    keys = [file.removeprefix(f"{location}/") for file in s3.all_files(location, recursive=True)]
    paths = sorted(key.split("/") for key in keys)  # folder by folder, as on a disk
    return [storage.join(location, *parts) for parts in paths if all(map(_is_data, parts))]


def _refuse_versioned_tables(files: list[str]) -> None:
    roots = set()
    for folder in set(map(storage.parent, files)):
        while "=" in (name := storage.name(folder)) or len(name) == 2:  # or Delta's random prefix
            folder = storage.parent(folder)
        roots.add(folder)
    for root in sorted(roots):
        for marker, kind in _TABLE_MARKERS.items():
            if storage.exists(storage.join(root, marker)):
                raise InputError(
                    f"{root} is a {kind} table, whose files also hold deleted rows; "
                    "export its current version as plain Parquet"
                )
