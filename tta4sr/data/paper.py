"""Downloads and caches the datasets and weights that were released with the TTA4SR paper."""

import fcntl
import logging
import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from tta4sr import __version__, storage
from tta4sr.errors import InputError, unknown, warn

BASE_URL = (
    "https://raw.githubusercontent.com/KingGugu/TTA4SR/8aa27bdc13f5266905dde5b7cd41982d17a30a97/"
)
DATASETS = {name.lower(): name for name in ("Beauty", "Sports", "Home", "Yelp")}
WEIGHTS = {
    f"{model.lower()}-{dataset}": f"{model}/src/pretrained_{model}/{model}-{title}.pt"
    for model in ("SASRec", "GRU4Rec")
    for dataset, title in DATASETS.items()
}
_PATHS = {name: f"SASRec/data/{title}.txt" for name, title in DATASETS.items()} | WEIGHTS
SHA256 = {
    "beauty": "d19a4db771d10f6dcb109dac4c2f4384c571854b803493d525f8f50304647116",
    "sports": "d580355e56997a64e0b61878f68c24831e41ab4948e4689ffed7766bb60abd80",
    "home": "9e90e73a07af6bff929cddf69d6829e997ec4edf089d7065074570ed8f9a95ce",
    "sasrec-beauty": "354e9134a2fa5620cedb7eb7ae5fa279d9f44e0e687ede598c61059f72579130",
    "gru4rec-beauty": "140b44804f22a9126459e2879fc124bdcea1792dc0f13ba037b6d4a61d638ff5",
}


def is_dataset(name: str) -> bool:
    return name in DATASETS


def is_weights(name: str) -> bool:
    return name in WEIGHTS


def dataset_of(weights: str) -> str:
    return weights.partition("-")[2]


def cache() -> Path:
    if folder := os.environ.get("TTA4SR_CACHE"):
        return Path(folder).expanduser().resolve()
    import pooch

    return pooch.os_cache("tta4sr")


def prepared(name: str) -> str:
    """Where the dataset or model of that name is kept, once it has been prepared or imported."""
    return str(cache() / __version__ / name)


def fetch(name: str) -> str:
    """The location of one of the paper's files."""
    if name not in _PATHS:
        raise unknown("dataset or weights", name, _PATHS)
    file = PurePosixPath(_PATHS[name]).name
    mirror = os.environ.get("TTA4SR_MIRROR")
    path = _from_mirror(name, file, mirror) if mirror else _download(name, file)
    if name not in SHA256:
        warn(f"the SHA-256 of {file} is not known, so its contents are unchecked")
    return path


def _from_mirror(name: str, file: str, mirror: str) -> str:
    path = storage.join(storage.resolve_input(mirror), "tta4sr", file)
    if not storage.exists(path):
        raise InputError(f"{path} does not exist; copy it there, or unset TTA4SR_MIRROR")
    if name in SHA256 and storage.sha256(path) != SHA256[name]:
        raise InputError(
            f"{path} does not have the SHA-256 of the paper's file; "
            "copy it again, or unset TTA4SR_MIRROR"
        )
    return path


def _download(name: str, file: str) -> str:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    url = BASE_URL + _PATHS[name]
    try:
        return pooch.retrieve(url, SHA256.get(name), file, cache() / "downloads")
    except OSError as error:  # the errors of `requests` are OSErrors too
        raise InputError(
            f"cannot download {url} into {cache()} ({type(error).__name__}); "
            f"try again, or set TTA4SR_MIRROR to a folder that holds tta4sr/{file}"
        ) from error
    except ValueError as error:
        raise InputError(f"{url} arrived with the wrong SHA-256; try again") from error


def prepared_once(name: str, build: Callable[[str], object]) -> str:
    """`prepared(name)`, built if it is missing. Jobs that start together wait for the first."""
    folder = Path(prepared(name))
    if not any(folder.glob("*.json")):  # the manifest arrives last
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f".{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not any(folder.glob("*.json")):
                build(str(folder))
    return str(folder)
