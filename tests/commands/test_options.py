"""One class of options serves a command's Python function, its flags and its config file."""

import pickle
import pydoc

import pytest

import tta4sr
from tta4sr import InputError
from tta4sr.cli import COMMANDS, main


@pytest.mark.parametrize("name", COMMANDS)
def test_help_describes_every_option_in_python_and_on_the_command_line(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    options, shell = COMMANDS[name].options, "".join(capsys.readouterr().out.split())
    python = pydoc.render_doc(COMMANDS[name], renderer=pydoc.plaintext)
    assert options.__doc__.splitlines()[0] in python and "Annotated" not in python
    for field in options.model_fields:
        assert f"{field}: {options.help(field)}" in python
        assert options.label(field) in shell and "".join(options.help(field).split()) in shell


def test_flags_win_over_the_config(shop, tmp_path):
    config = tmp_path / "job.yaml"
    config.write_text(f"log: {shop.log}\nsplit: last\nmin-count: 9\nseed: 3\nties:\n")
    with pytest.raises(SystemExit) as stop:
        main(["prepare", f"--config={config}", "--min-count=7", f"--out={tmp_path / 'shell'}"])
    assert not stop.value.code
    python = tta4sr.prepare(shop.log, split="last", min_count=7, seed=3, out=tmp_path / "python")
    assert python["fingerprint"] in (tmp_path / "shell/dataset.json").read_text()


@pytest.mark.parametrize(
    ("arguments", "keywords", "cause"),
    [
        ((), {"out": "data"}, "LOG is required"),
        (("log.csv", "data"), {}, "too many positional arguments"),
        (("log.csv",), {"log": "log.csv", "out": "data"}, "multiple values"),
        (("log.csv",), {"out": "data", "min_cuont": 1}, "did you mean 'min_count'"),
        (("log.csv",), {"out": "data", "min_rating": float("nan")}, "--min-rating nan"),
        (("log.csv",), {"out": "data", "since": "2024-02-01", "until": "2024-01-01"}, "earlier"),
        ((42,), {"out": "data"}, "expected a path or a data frame"),
    ],
)
def test_a_wrong_call_raises_input_error(arguments, keywords, cause):
    with pytest.raises(InputError, match=cause):
        tta4sr.prepare(*arguments, **keywords)


def test_a_command_can_be_sent_to_another_process():
    assert all(pickle.loads(pickle.dumps(command)) is command for command in COMMANDS.values())
