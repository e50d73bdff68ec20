"""The kinds of output folder (dataset, model, run), and which files in one are ours."""

import re
from dataclasses import dataclass

from tta4sr.storage import files

PARTS = "part-#.parquet"  # the shards of a table
LOG = "logs/ray.log"


@dataclass(frozen=True)
class Format:
    """A kind of folder. Its manifest is a JSON file that carries `kind` and `format_version`."""

    kind: str
    manifest: str
    version: int
    made_by: str  # the command to suggest when the folder is missing
    # Its other files, with # for a number such as 00007 and * for a name. The rest are the user's.
    entries: tuple[str, ...]

    def files_in(self, folder: str) -> list[str]:
        """The paths inside `folder` of the files that this format names, the manifest last."""
        wildcards = [entry.replace("#", "*") for entry in (*self.entries, self.manifest)]
        paths = sorted(
            file.removeprefix(f"{folder}/") for file in files.matching(folder, wildcards)
        )
        named = [path for path in paths if any(_fits(path, entry) for entry in self.entries)]
        return named + [self.manifest] * (self.manifest in paths)


def list_parts(folder: str) -> list[str]:
    """A table's shards in order, without any other file that someone has put beside them."""
    return [file for file in files.list_files(folder) if _fits(file.rpartition("/")[2], PARTS)]


def _fits(path: str, entry: str) -> bool:
    pattern = re.escape(entry).replace(r"\#", r"\d{5,}").replace(r"\*", "[^/]+")
    return re.fullmatch(pattern, path) is not None
