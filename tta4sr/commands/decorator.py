"""The decorator that makes a function a command, by checking and converting its arguments."""

import os
import reprlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, get_args

from pydantic import ConfigDict, TypeAdapter, ValidationError

from tta4sr.commands.in_memory import OrInMemory
from tta4sr.core import host
from tta4sr.errors import InputError, unknown

R = TypeVar("R")


@dataclass(frozen=True)
class FlagGroup:
    """In a parameter's `Annotated`: callers give the flags of `make` in its place, and the command
    gets what `make` returns. Flags that several commands share are thus declared once."""

    make: Callable[..., object]


def flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def command(function: Callable[..., R]) -> Callable[..., R]:
    """Keyword-only parameters are flags, and the others are positional arguments."""
    declared, groups = signature(function), {}
    parameters: dict[str, Parameter] = {}
    for name, parameter in declared.parameters.items():
        if isinstance(group := (None, *get_args(parameter.annotation))[-1], FlagGroup):
            groups[name] = group.make
            parameters |= signature(group.make).parameters
        else:
            parameters[name] = parameter
    public = Signature(list(parameters.values()), return_annotation=declared.return_annotation)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> R:
        for name in kwargs.keys() - parameters.keys():
            raise unknown("option", name, parameters)
        try:
            given = public.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise InputError(f"{function.__name__}: {error}") from None
        with host.preserved(), ExitStack() as files:
            given = {name: _saved(parameters[name], given[name], files) for name in given}
            values = {name: _checked(parameter, given) for name, parameter in parameters.items()}
            for name, make in groups.items():
                values[name] = make(**{key: values.pop(key) for key in signature(make).parameters})
            return function(**values)

    call.__signature__ = public  # type: ignore[attr-defined]
    return call


def check_flags(of: Callable[..., object], given: dict[str, Any]) -> None:
    """Check some of a command's flags without running it."""
    for name in given:
        _checked(signature(of).parameters[name], given)


def _saved(parameter: Parameter, value: Any, files: ExitStack) -> Any:
    """A file's path in place of a frame or a list, where the parameter takes one."""
    for mark in get_args(parameter.annotation):
        if isinstance(mark, OrInMemory) and not isinstance(value, str | os.PathLike | None):
            path = Path(files.enter_context(TemporaryDirectory()), mark.file)
            mark.save(value, path)
            return path
    return value


def _checked(parameter: Parameter, given: dict[str, Any]) -> Any:
    name = parameter.name
    label = flag(name) if parameter.kind is Parameter.KEYWORD_ONLY else name.upper()
    if name not in given:
        if parameter.default is Parameter.empty:
            raise InputError(f"{label} is required")
        return parameter.default
    adapter: Any = TypeAdapter(parameter.annotation, config=ConfigDict(allow_inf_nan=False))
    try:
        return adapter.validate_python(given[name])
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].replace("Input", "it")
        raise InputError(f"{label} {reprlib.repr(first['input'])}: {problem}") from None
