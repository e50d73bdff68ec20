"""Downloads and caches the datasets and weights that were released with the TTA4SR paper."""

import fcntl
import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from tta4sr import __version__, storage
from tta4sr.errors import InputError, unknown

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
# The other files are known only by the names that git gives their contents at that commit.
GIT_BLOB_IDS = {
    "yelp": "b062cd49157e08398857dc49b3d6de0dcfd56dd7",
    "sasrec-sports": "183d2dc0d860e05f1d20116df557c79e372e225c",
    "sasrec-home": "23762fa56d05036f6677e6e4f30797cb0d20be4d",
    "sasrec-yelp": "18a5b9f7d030588350b5c17c8c508f578bf39936",
    "gru4rec-sports": "efb2d072ef27db3545f034d2bc649629be312042",
    "gru4rec-home": "1a71547e156821845becb14f46bd103bbfad3b24",
    "gru4rec-yelp": "361ca94398b9a556572fc432c97b4a6149fc405a",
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
    return _from_mirror(name, file, mirror) if mirror else _download(name, file)


def git_blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _is_intact(name: str, path: str) -> bool:
    if name in SHA256:
        return storage.sha256(path) == SHA256[name]
    return git_blob_id(storage.read_bytes(path)) == GIT_BLOB_IDS[name]


def _from_mirror(name: str, file: str, mirror: str) -> str:
    path = storage.join(storage.resolve_input(mirror), "tta4sr", file)
    if not storage.exists(path):
        raise InputError(f"{path} does not exist; copy it there, or unset TTA4SR_MIRROR")
    if not _is_intact(name, path):
        raise InputError(
            f"{path} does not have the checksum of the paper's file; "
            "copy it again, or unset TTA4SR_MIRROR"
        )
    return path


def _download(name: str, file: str) -> str:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    url = BASE_URL + _PATHS[name]
    try:
        path: str = pooch.retrieve(url, None, file, cache() / "downloads")
    except OSError as error:  # the errors of `requests` are OSErrors too
        raise InputError(
            f"cannot download {url} into {cache()} ({type(error).__name__}); "
            f"try again, or set TTA4SR_MIRROR to a folder that holds tta4sr/{file}"
        ) from error
    if not _is_intact(name, path):
        Path(path).unlink(missing_ok=True)
        raise InputError(f"{url} arrived with the wrong checksum; try again")
    return path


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
