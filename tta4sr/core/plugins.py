"""Code that is named by an import path: a registry's entry, or a user's own part or backbone.

This loads it, finds the source files behind it, and hashes those to notice an edit.
"""

import ast
import csv
import hashlib
import pkgutil
import sys
import traceback
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

from tta4sr.errors import InputError


def is_import_path(name: str) -> bool:
    return "." in name or ":" in name


def load(path: str) -> Any:
    """`package.module:name` or `package.module.name`."""
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # importing runs a user's module, which may raise anything
        remedy = "install its package or add its folder to PYTHONPATH"
        if path.startswith("__main__"):
            remedy = "workers cannot see a cell or a script, so put it in a module, or use actors=0"
        elif _place(error) and not isinstance(error, ImportError):
            remedy = "correct the module"
        cause = " ".join(f"cannot import {path:.200}: {error!s:.500}{_place(error)}".split())
        raise InputError(f"{cause}; {remedy}") from error


@contextmanager
def as_input_error(prefix: str) -> Iterator[None]:
    """Turn whatever a user's own code raises into one line that begins with `prefix`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if type(error).__name__ == "OutOfMemoryError":  # a GPU's, which a smaller batch can cure
            raise
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{prefix} {cause}{_place(error)}") from error


def _place(error: Exception) -> str:
    """The innermost line of the user's code that the error passed through. If that code is
    installed, it cannot be told from a library, and so the line is its outermost."""
    not_theirs = {"tta4sr", "torch", *sys.stdlib_module_names}
    lines = [
        (Path(frame.f_code.co_filename), line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in not_theirs
    ]
    loose = [(file, line) for file, line in lines if "site-packages" not in file.parts]
    return "".join(f" ({file.name}, line {line})" for file, line in loose[-1:] or lines[:1])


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
    """Of `source_files`, or None without any. The same on every machine, whatever the line ends."""
    files = source_files(path)
    content = [(inside, file.read_bytes().splitlines()) for inside, file in files.items()]
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16] if files else None


def code_hashes(names: Iterable[str]) -> dict[str, str]:
    """`code_hash` for each of the names that is an import path."""
    hashes = {name: code_hash(name) for name in names if is_import_path(name)}
    return {name: found for name, found in hashes.items() if found}


def code_digest(names: Iterable[str] = ()) -> str:
    """A hash of tta4sr and of the users' code behind `names`. No work is reused if it changes."""
    digest = _package_digest().copy()
    for name in sorted(set(filter(is_import_path, names))):
        # A notebook's cell has no file to compare, so nothing is reused.
        digest.update((code_hash(name) or uuid.uuid4().hex).encode())
    return digest.hexdigest()[:16]


@cache
def _package_digest() -> "hashlib._Hash":
    return hashlib.sha256(
        b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))
    )


def _module_and_root(path: str) -> tuple[str, Path | None]:
    """The module's name, and the folder that it is imported from."""
    load(path)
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
