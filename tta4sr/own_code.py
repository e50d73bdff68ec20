"""The source files behind a user's own backbone, operator or evidence, and their hash."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path

from tta4sr import plugins


def is_import_path(name: str) -> bool:
    return "." in name or ":" in name


def source_files(path: str) -> dict[str, Path]:
    """The module that `path` names, and those that it imports from the same folder or package.

    The keys are paths such as `shop/model.py`. A notebook's cell has no files.
    """
    plugins.load(path)
    name = [one for one in _with_parents(path.partition(":")[0]) if one in sys.modules][-1]
    file = Path(getattr(sys.modules[name], "__file__", None) or "")
    if name == "__main__" or file.suffix != ".py":
        return {}
    root = file.parents[name.count(".") + (file.stem == "__init__")]
    is_installed = root.name in ("site-packages", "dist-packages")  # beside torch and the rest
    found: dict[str, Path] = {}
    waiting = _with_parents(name)
    while waiting:
        names = waiting.pop().split(".")
        if names[0] == "tta4sr" or (is_installed and names[0] != name.partition(".")[0]):
            continue
        for inside in "/".join(names) + ".py", "/".join([*names, "__init__.py"]):
            if inside not in found and (root / inside).is_file():
                found[inside] = root / inside
                waiting += _imports(root / inside, inside.split("/")[:-1])
    return dict(sorted(found.items()))


def code_hash(path: str) -> str | None:
    """The same on every machine, whatever the folder and the line ends. None without files."""
    files = source_files(path)
    content = [(inside, file.read_bytes().splitlines()) for inside, file in files.items()]
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16] if files else None


def code_hashes(names: Iterable[str]) -> dict[str, str]:
    """For those names that are import paths."""
    hashes = {name: code_hash(name) for name in names if is_import_path(name)}
    return {name: found for name, found in hashes.items() if found}


def _imports(file: Path, package: list[str]) -> Iterator[str]:
    """Every dotted name that might be a module which `file` imports."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            start = package[: len(package) + 1 - level] if level else []
            for alias in node.names:
                yield from _with_parents(".".join(filter(None, [*start, module, alias.name])))


def _with_parents(name: str) -> list[str]:
    return list(accumulate(name.split("."), "{}.{}".format))
