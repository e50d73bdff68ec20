"""answers.safetensors: the tables of one model's answers, so that they are computed only once.

It is a cache. Whatever it lacks, or holds for other weights, is computed again from the model.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from tta4sr import storage
from tta4sr.errors import InputError
from tta4sr.evidence.registry import Source

ANSWERS_FILE = "answers.safetensors"
_VERSION = "1"  # raise it when a table's definition changes

Stored = dict[Source, dict[str, np.ndarray]]


@dataclass(frozen=True)
class TableFile:
    location: str
    model_fingerprint: str

    def read(self, sources: Iterable[Source]) -> Stored:
        found: Stored = {}
        wanted = {str(source): source for source in sources}
        if not (wanted and storage.exists(self.location)):
            return found
        try:
            with storage.local_copy(self.location) as path, safe_open(path, "numpy") as file:
                for key in file.keys() if file.metadata() == self._metadata else ():
                    source, _, name = key.partition("/")
                    if source in wanted:
                        found.setdefault(wanted[source], {})[name] = file.get_tensor(key)
        except SafetensorError as error:
            remedy = "delete it, and its tables are computed again"
            raise InputError(f"cannot read {self.location}: {error}; {remedy}") from error
        return found

    def write(self, tables: Stored) -> None:
        arrays = {f"{s}/{name}": array for s, own in tables.items() for name, array in own.items()}
        with storage.writing(self.location) as path:
            save_file(arrays, path, self._metadata)

    @property
    def _metadata(self) -> dict[str, str]:
        return {"format_version": _VERSION, "model_fingerprint": self.model_fingerprint}
