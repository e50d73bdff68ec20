"""answers.safetensors: the tables of one model's answers, so that they are computed only once.

It is a cache. Whatever it lacks, holds for other weights or cannot give is computed from the model.
"""

import zlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from tta4sr import storage
from tta4sr.errors import InputError, warn

ANSWERS_FILE = "answers.safetensors"
_VERSION = "1"  # raise it when a table's definition changes

Stored = dict[str, dict[str, np.ndarray]]  # the text of a source -> its tables by name


@dataclass(frozen=True)
class TableFile:
    location: str
    model_fingerprint: str

    def read(self) -> Stored:
        try:
            with storage.local_copy(self.location) as path, safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                if not self._identity.items() <= metadata.items():
                    return {}
                arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            is_whole = metadata.get("checksum") == _checksum(arrays)
        except (SafetensorError, OSError, InputError, TypeError):  # the last for a damaged type
            is_whole = False
        if not is_whole:
            warn(f"{self.location} is unreadable or damaged, so its tables are computed again")
            return {}
        found: Stored = defaultdict(dict)
        for key, array in arrays.items():
            source, _, name = key.partition("/")
            found[source][name] = array
        return dict(found)

    def write(self, tables: Stored) -> None:
        arrays = {f"{s}/{name}": array for s, own in tables.items() for name, array in own.items()}
        with storage.writing(self.location) as path:
            save_file(arrays, path, self._identity | {"checksum": _checksum(arrays)})

    @property
    def _identity(self) -> dict[str, str]:
        return {"format_version": _VERSION, "model_fingerprint": self.model_fingerprint}


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    return storage.digest({key: [one.shape, zlib.crc32(one.data)] for key, one in arrays.items()})
