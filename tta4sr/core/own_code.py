"""The source files behind a user's own backbone, operator or evidence, and their hash."""

import ast
import csv
import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from tta4sr.core import plugins


def is_import_path(name: str) -> bool:
    return "." in name or ":" in name


def source_files(path: str) -> dict[str, Path]:
    """The module that `path` names, and those that it imports from the same folder or package.

    The keys are paths such as `shop/model.py`. A notebook's cell has no files.
    """
    name, root = _module_and_root(path)
    found: dict[str, Path] = {}
    waiting, only = _with_parents(name), _installed_name(name, root)
    while root and waiting:
        names = waiting.pop().split(".")
        if names[0] == "tta4sr" or only not in (None, names[0]):
            continue
        for inside in "/".join(names) + ".py", "/".join([*names, "__init__.py"]):
            if inside not in found and (root / inside).is_file():
                found[inside] = root / inside
                with suppress(SyntaxError):  # then it is never imported
                    tree = ast.parse(found[inside].read_bytes())
                    waiting += _imports(tree, inside.split("/")[:-1])
    return dict(sorted(found.items()))


def files_to_ship(path: str) -> dict[str, Path]:
    """`source_files`, and the rest of an installed package, which the copy will stand in for."""
    name, root = _module_and_root(path)
    package = _installed_name(name, root)
    return source_files(path) | (package_files(root / package) if root and package else {})


def package_files(package: Path, *patterns: str) -> dict[str, Path]:
    """The files that its installer recorded, or else its modules and those that match `patterns`.

    Dot-files, and whatever else lies in its folder, may be secrets or users' data.
    """
    root, files = package.parent, []
    for record in root.glob("*.dist-info/RECORD"):
        rows = filter(None, csv.reader(record.read_text("utf-8").splitlines()))
        files += [root / row[0] for row in rows if row[0].startswith(f"{package.name}/")]
    files = files or [f for glob in ("**/*.py", "**/*.so", *patterns) for f in package.glob(glob)]
    return {
        str(inside): root / inside
        for inside in (file.relative_to(root) for file in files if file.is_file())
        if not any(part.startswith((".", "__pycache__")) for part in inside.parts)
    }


def code_hash(path: str) -> str | None:
    """The same on every machine, whatever the line ends. None without files."""
    files = source_files(path)
    content = [(inside, file.read_bytes().splitlines()) for inside, file in files.items()]
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16] if files else None


def code_hashes(names: Iterable[str]) -> dict[str, str]:
    """For those names that are import paths."""
    hashes = {name: code_hash(name) for name in names if is_import_path(name)}
    return {name: found for name, found in hashes.items() if found}


def _module_and_root(path: str) -> tuple[str, Path | None]:
    """The module's name, and the folder that it is imported from."""
    plugins.load(path)
    name = [one for one in _with_parents(path.partition(":")[0]) if one in sys.modules][-1]
    file = Path(getattr(sys.modules[name], "__file__", None) or "")
    if name == "__main__" or not file.is_file():
        return name, None
    return name, file.parents[name.count(".") + (file.stem == "__init__")]


def _installed_name(module: str, root: Path | None) -> str | None:
    """Its top-level name, if it lies among other installed packages, such as torch."""
    return module.partition(".")[0] if root and any(root.glob("*.dist-info")) else None


def _imports(node: ast.AST, package: list[str]) -> Iterator[str]:
    """Every dotted name that might be a module which this code imports, except as a script."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        level, module = getattr(node, "level", 0), getattr(node, "module", None)
        start = package[: len(package) + 1 - level] if level else []
        for alias in node.names:
            yield from _with_parents(".".join(filter(None, [*start, module, alias.name])))
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child, package)


def _with_parents(name: str) -> list[str]:
    return list(accumulate(name.split("."), "{}.{}".format))
