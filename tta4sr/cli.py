"""The command line, derived from each command's options."""

import atexit
import gc
import inspect
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

import typer

from tta4sr import __version__, commands
from tta4sr.config import read_yaml
from tta4sr.core import environment
from tta4sr.errors import InputError, unknown
from tta4sr.options import Options

COMMANDS: dict[str, Callable[..., Any]] = {
    "prepare": commands.prepare,
    "import": commands.import_model,
    "train": commands.train,
    "eval": commands.evaluate,
    "sweep": commands.sweep,
    "compare": commands.compare,
    "keys": commands.keys,
    "recommend": commands.recommend,
    "refresh": commands.refresh,
    "serve": commands.serve,
    "log": commands.record,
    "log-model": commands.log_model,
    "reproduce": commands.reproduce,
    "demo": commands.demo,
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


def _with_flags(command: Any) -> Callable[..., None]:
    """Flags default to None here, so that a config file fills exactly those that were not given."""
    options: type[Options] = command.options

    def run(config: str | None, **flags: Any) -> None:
        values = {}
        for key, value in (read_yaml(config) if config else {}).items():
            name = key.replace("-", "_")
            if name not in flags:
                raise InputError(f"{config}: {unknown('key', key, flags)}")
            if value is not None:
                values[name] = value
        command(**values | {name: value for name, value in flags.items() if value is not None})

    config = typer.Option(None, metavar="FILE", help="A YAML file of these options; flags win.")
    flags = {name: _flag(options, name) for name in options.fields()} | {"config": (str, config)}
    # Typer reads the flags from a signature.
    run.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=flag)
            for name, (kind, flag) in flags.items()
        ]
    )
    run.__annotations__ = {}
    run.__doc__ = options.__doc__
    return run


def _flag(options: type[Options], name: str) -> tuple[Any, Any]:
    """A field's type and declaration for Typer. Values stay text, for the options to convert."""
    field, label, text = options.model_fields[name], options.label(name), options.help(name)
    if field.is_required():
        text += "  [required]"
    elif field.default is not False and field.default not in (None, ()):
        text += f"  [default: {field.default}]"
    types = list(_nested(field.annotation))
    kind = list[str] if any(get_origin(one) is Sequence for one in types) else str
    if name == options.positional:
        return kind, typer.Argument(None, help=text, metavar=label)
    if bool in types:
        return bool, typer.Option(None, f"{label}/--no-{label[2:]}", help=text)
    choices = [str(arg) for one in types if get_origin(one) is Literal for arg in get_args(one)]
    metavar = "|".join(choices) or ("N" if int in types else "X" if float in types else "TEXT")
    return kind, typer.Option(None, label, help=text, metavar=metavar)


def _nested(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _nested(argument)
