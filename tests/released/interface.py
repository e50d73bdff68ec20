"""Describes what programs can rely on, and says what one description lacks of another."""

import dataclasses
import inspect
import io
import json
import re
from contextlib import redirect_stdout, suppress

import pyarrow.csv
import pyarrow.parquet as pq

import tta4sr
from tta4sr.cli import main

REQUIRED = "required"


def describe():
    """{"api": name -> its description, "commands": name -> flag -> its description}."""
    commands = re.findall(r"^  (\S+)  ", _help().partition("Commands:")[2], re.MULTILINE)
    return {
        "api": {name: _public(getattr(tta4sr, name)) for name in tta4sr.__all__},
        "commands": {"": _flags(_help())} | {name: _flags(_help(name)) for name in commands},
    }


def _public(value):
    if not callable(value):
        return {"value": value}
    if not inspect.isclass(value):
        return _parameters(value)
    members = {"bases": dict.fromkeys(base.__name__ for base in value.__mro__[1:])}
    if dataclasses.is_dataclass(value):
        members["fields"] = _parameters(value)
    for name in vars(value):
        member = getattr(value, name)
        if not name.startswith("_") and "Not public" not in (inspect.getdoc(member) or ""):
            members[name] = _parameters(member) if callable(member) else {}
    return members


def _parameters(function):
    return {
        name: {
            "default": REQUIRED if found.default is found.empty else repr(found.default),
            "position": None if found.kind is found.KEYWORD_ONLY else position,
        }
        for position, (name, found) in enumerate(inspect.signature(function).parameters.items())
    }


def _help(*command):
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        main([*command, "--help"])
    return printed.getvalue()


def _flags(text):
    """Each flag and positional argument, with its choices and its default."""
    listed = re.split(r"^(?:Arguments|Options):$", text.partition("Commands:")[0], flags=re.M)[1:]
    flags = {}
    for entry in re.split(r"\n  (?=\S)", "".join(listed))[1:]:
        spelling, _, meaning = re.sub(r"\s\s+", "\0", entry, count=1).partition("\0")
        default = re.search(r"\[(?:default:\s+([^\]]+)|(required))\]", meaning)
        choices = spelling.split()[-1].split("|") if "|" in spelling else []
        for flag in re.findall(r"--[\w-]+", spelling) or [spelling]:
            flags[flag] = {"choices": dict.fromkeys(choices)}
            flags[flag] |= {"default": default[1] or default[2]} if default else {}
    return flags


def output_fields(folder):
    """File name -> its JSON keys at any depth, or its columns with their types."""
    found = {}
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        if file.suffix == ".json":
            fields = _keys(json.loads(file.read_text()))
        elif file.suffix == ".parquet":
            fields = {column.name: str(column.type) for column in pq.read_schema(file)}
        else:
            fields = dict.fromkeys(
                pyarrow.csv.read_csv(file).column_names if file.suffix == ".csv" else []
            )
        found[str(file.relative_to(folder))] = fields
    return found


def _keys(value):
    if isinstance(value, list):
        return {key: inner for item in value for key, inner in _keys(item).items()}
    if not isinstance(value, dict):
        return {}
    # A key that is a tuned policy's text is data, not a field.
    return {key: _keys(inner) for key, inner in value.items() if "weight=" not in key}


def broken(released, current, path=""):
    """What a program written for `released` would miss in `current`. Additions are free, unless
    they are required arguments."""
    if not (isinstance(released, dict) and isinstance(current, dict)):
        is_eased = released == REQUIRED
        return [] if released == current or is_eased else [f"{path}: {released} -> {current}"]
    found = [f"{path}/{key} is gone" for key in released if key not in current]
    for key, value in current.items():
        if key in released:
            found += broken(released[key], value, f"{path}/{key}")
        elif isinstance(value, dict) and value.get("default") == REQUIRED:
            found.append(f"{path}/{key} is newly required")
    return found
