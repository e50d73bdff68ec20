"""Resolves, joins and splits locations (local paths or s3:// URIs) without opening them."""

import os
from pathlib import Path

from tta4sr.errors import InputError

S3 = "s3://"


def is_s3(location: str) -> bool:
    return location.startswith(S3)


def home() -> Path:
    """The local folder for relative outputs: the working folder, unless Ray will delete that."""
    if "working_dir_files" not in Path.cwd().parts:  # where Ray unpacks a submitted job
        return Path.cwd()
    given = os.environ.get("TTA4SR_HOME")
    return Path(given if given and not is_s3(given) else "~/tta4sr").expanduser()


def resolve_output(location: str) -> str:
    """An absolute location, which means the same in a worker with another working folder."""
    if location.startswith("s3:/"):  # also what pathlib makes of a URI
        location = location.rstrip("/")
        if not is_s3(location) or {"", ".", ".."} & set(location.removeprefix(S3).split("/")):
            raise InputError(f"{location} is not of the form s3://BUCKET/FOLDER/NAME")
        return location
    if "://" in location:
        raise InputError(f"{location} is neither a path nor an s3:// URI; copy or mount it")
    path, bucket = Path(location).expanduser(), os.environ.get("TTA4SR_HOME", "")
    if is_s3(bucket) and not path.is_absolute():
        return resolve_output(join(bucket, *path.parts))
    return str((home() / path).resolve())


def resolve_input(location: str) -> str:
    """As `resolve_output`, but a path that exists from the working folder comes first."""
    path = Path(location).expanduser()
    return str(path.resolve()) if path.exists() else resolve_output(location)


def join(location: str, *parts: str) -> str:
    return "/".join([location.rstrip("/"), *parts])


def name(location: str) -> str:
    return location.rstrip("/").rpartition("/")[2]


def parent(location: str) -> str:
    return location.rstrip("/").rpartition("/")[0] or "/"


def beside(location: str, suffix: str) -> str:
    """A hidden name in the same folder: `a/b` gives `a/.b.SUFFIX`."""
    return join(parent(location), f".{name(location)}.{suffix}")


def is_within(location: str, other: str) -> bool:
    """Whether a resolved `location` is `other`, or inside it."""
    if is_s3(location) or is_s3(other) or not Path(other).exists():
        return f"{location}/".startswith(f"{other}/")
    # By identity, because a disk may ignore letter case.
    paths = Path(location), *Path(location).parents
    return any(path.exists() and path.samefile(other) for path in paths)
