"""Argument types that commands share, and the decorator that checks them."""

import inspect
import os
import reprlib
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, ParamSpec, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, validate_call

from tta4sr.errors import InputError, unknown

P = ParamSpec("P")
R = TypeVar("R")


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | os.PathLike) else value


Location = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
OneOrMore = BeforeValidator(_as_list)
DatasetArgument = Annotated[
    Location, Field(description="A folder from `prepare`, or beauty, sports, home or yelp.")
]
ModelArgument = Annotated[
    Location, Field(description="A folder from `import` or `train`, or a name like sasrec-beauty.")
]
Actors = Annotated[
    int | None,
    Field(ge=0, description="Default: one per GPU, or else per CPU. 0: here, without Ray."),
]
BatchSize = Annotated[int | None, Field(ge=1, description="The most users in a batch.")]
Seed = Annotated[int, Field(ge=0, lt=2**31, description="Fixes every random choice.")]


def flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def command(function: Callable[P, R]) -> Callable[P, R]:
    """Check and convert a command's arguments, and report the first mistake as an InputError."""
    names = list(inspect.signature(function).parameters)
    checked = validate_call(config=ConfigDict(allow_inf_nan=False))(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        for name in kwargs:
            if name not in names:
                raise unknown("option", name, names)
        try:
            return checked(*args, **kwargs)
        except ValidationError as error:
            if error.title != function.__qualname__:  # raised by the work, not by the arguments
                raise
            first = error.errors()[0]
            where = first["loc"][0]
            name = names[where] if isinstance(where, int) else where
            label = flag(name) if is_flag(function, name) else name.upper()
            if first["type"].startswith("missing"):
                raise InputError(f"{label} is required") from None
            given = reprlib.repr(first["input"])
            raise InputError(f"{label} {given}: {first['msg'].replace('Input', 'it')}") from None

    return call


def is_flag(function: Callable[..., Any], name: str) -> bool:
    """Keyword-only parameters are flags, and the others are positional arguments."""
    return inspect.signature(function).parameters[name].kind is inspect.Parameter.KEYWORD_ONLY
