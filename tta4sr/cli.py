"""The command line, derived from the signatures in `tta4sr.commands`."""

import atexit
import gc
import inspect
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

import typer

from tta4sr import __version__
from tta4sr.commands import data, judging, models, recommending
from tta4sr.commands.decorator import flag
from tta4sr.config import read_yaml
from tta4sr.core import environment
from tta4sr.errors import InputError, unknown

COMMANDS: dict[str, Callable[..., Any]] = {
    "prepare": data.prepare,
    "import": models.import_model,
    "train": models.train,
    "eval": judging.evaluate,
    "sweep": judging.sweep,
    "compare": judging.compare,
    "keys": data.keys,
    "recommend": recommending.recommend,
    "refresh": recommending.refresh,
    "log": judging.record,
    "log-model": recommending.log_model,
    "reproduce": judging.reproduce,
    "demo": judging.demo,
}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # `ray job stop` and Kubernetes send SIGTERM, which must clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    environment.collect_garbage_rarely()
    atexit.register(gc.freeze)  # or the exit would spend a third of its time on garbage
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        app = _app(arguments[0] if arguments else None)
        sys.exit(app(arguments or ["--help"], prog_name="tta4sr", standalone_mode=False))
    except typer.TyperException as error:
        _fail(error.format_message(), 2)
    except InputError as error:
        _fail(str(error), 2)
    except OSError as error:
        _fail(str(error), 1)


def _fail(message: str, code: int) -> NoReturn:
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    sys.exit(code)


def _app(wanted: str | None) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback(invoke_without_command=True)
    def root(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
        """Test-time augmentation for sequential recommendation."""
        if version:
            print(__version__)

    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        app.command(name)(_with_flags(COMMANDS[name]))
    return app


def _with_flags(function: Callable[..., Any]) -> Callable[..., None]:
    """Flags default to None here, so that a config file fills exactly those that were not given."""
    parameters = inspect.signature(function).parameters

    def run(config: str | None, **flags: Any) -> None:
        values = {}
        for key, value in (read_yaml(config) if config else {}).items():
            name = key.replace("-", "_")
            if name not in parameters:
                raise InputError(f"{config}: {unknown('key', key, parameters)}")
            if value is not None:
                values[name] = value
        function(**values | {name: value for name, value in flags.items() if value is not None})

    config = inspect.Parameter(
        "config",
        inspect.Parameter.KEYWORD_ONLY,
        annotation=str | None,
        default=typer.Option(None, metavar="FILE", help="A YAML file of these options; flags win."),
    )
    flags = map(_as_flag, parameters.values())
    run.__signature__ = inspect.Signature([*flags, config])  # type: ignore[attr-defined]
    run.__annotations__ = {}
    run.__doc__ = function.__doc__
    return run


def _as_flag(parameter: inspect.Parameter) -> inspect.Parameter:
    """Values reach the command as text, and the command converts and checks them."""
    kind, *_, text = get_args(parameter.annotation)
    types = list(_nested(kind))
    if parameter.default is parameter.empty:
        text += "  [required]"
    elif parameter.default is not False and parameter.default not in (None, ()):
        text += f"  [default: {parameter.default}]"
    choices = [str(arg) for kind in types if get_origin(kind) is Literal for arg in get_args(kind)]
    metavar = "|".join(choices) or ("N" if int in types else "X" if float in types else "TEXT")
    name = flag(parameter.name)
    annotation: Any = str | None
    if any(get_origin(kind) in (list, Sequence) for kind in types):
        annotation = list[str] | None
    if parameter.kind is not parameter.KEYWORD_ONLY:
        default = typer.Argument(None, help=text, metavar=parameter.name.upper())
    elif bool in types:
        annotation, default = bool | None, typer.Option(None, f"{name}/--no-{name[2:]}", help=text)
    else:
        default = typer.Option(None, name, help=text, metavar=metavar)
    return parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _nested(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _nested(argument)
