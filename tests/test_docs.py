"""What the docs name exists, and their examples run. This is what holds the public interface.

test_manual.py runs the longer examples, which need Ray.
"""

import re
import shlex
import shutil
import sys
from contextlib import redirect_stdout, suppress
from functools import cache
from io import StringIO
from pathlib import Path

import pytest

import tta4sr
from tests.commands.helpers import ROOT
from tta4sr.cli import COMMANDS, main

PAGES = {
    page.name: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*"
# Of Docker, gunicorn and Ray. The flags of our own scripts are read from their source.
FOREIGN_FLAGS = {"--platform", "--preload", "--runtime-env-json", "--working-dir"}


def blocks(text, *languages):
    return [code for language, code in BLOCK.findall(text) if language in languages]


def spans(text):
    """Its inline code."""
    found = re.findall(r"(`+)(.+?)\1", BLOCK.sub("", text), re.DOTALL)
    return [" ".join(span.split()) for _, span in found]


def command_lines(text):
    """The arguments of each call of tta4sr, or of its script in pipelines/, in a code block."""
    for code in blocks(text, "", "sh"):
        for name, value in re.findall(r'^(\w+)="(.*)"$', code, re.MULTILINE):
            code = code.replace(f"${name}", value)
        code = re.sub(
            r"pipelines/(?:tta_)?(\w+)\.py(?= +-)", r"tta4sr \1", code.replace("\\\n", "")
        )
        for line in re.findall(r"^(?:\w+=\S+ |ray job submit .* )?tta4sr (.*)", code, re.MULTILINE):
            yield shlex.split(line, comments=True)


def exit_code(words):
    with pytest.raises(SystemExit) as stop:
        main(words)
    return stop.value.code or 0


@cache
def flags_of(command):
    """Flag -> its choices, if it has any, as --help lists them."""
    with redirect_stdout(StringIO()) as printed, suppress(SystemExit):
        main([command, "--help"])
    listed = re.findall(rf"^  ({FLAG})(?: / ({FLAG})| (\S+\|\S+))?", printed.getvalue(), re.M)
    return {
        flag: choices.split("|") if choices else None
        for *spellings, choices in listed
        for flag in filter(None, spellings)
    }


@pytest.fixture
def without_the_work(monkeypatch):
    """Commands stop once their options are checked."""
    monkeypatch.chdir(ROOT)  # for --config
    for name, command in COMMANDS.items():

        def check(options=command.options, **given):
            options(**given)

        check.options = command.options
        monkeypatch.setitem(COMMANDS, name, check)


def test_the_manual_stays_short():
    assert sum(len(text.split()) for text in PAGES.values()) <= 19_000


def test_every_command_line_is_accepted(without_the_work):
    lines = [words for text in PAGES.values() for words in command_lines(text)]
    assert {words[0] for words in lines} >= COMMANDS.keys() - {"log", "demo"}
    assert [shlex.join(words) for words in lines if exit_code(words)] == []


@pytest.mark.parametrize("words", ["--sedes 2", "--seeds 0", "--on train", "stray"])
def test_a_wrong_command_line_would_be_noticed(without_the_work, words):
    [line] = command_lines(f"```\ntta4sr eval --dataset d --model m --out o \\\n  {words}\n```")
    assert exit_code(line) == 2


def unknown_flags(span):
    """A span that begins with a command may name only that command's flags and choices."""
    first = span.removeprefix("tta4sr ").split()[0]
    if first not in COMMANDS and not re.match(FLAG, first):
        return []  # such as another program's command line
    offered = [flags_of(command) for command in ([first] if first in COMMANDS else COMMANDS)]
    unknown = []
    for flag, value in re.findall(rf"({FLAG})(?: ([a-z]\w*))?", span):
        choices = [flags[flag] for flags in offered if flag in flags]
        if not any(not (value and some) or value in some for some in choices):
            unknown.append(flag)
    return unknown


def test_every_flag_in_the_text_exists():
    scripts = [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("pipelines/*.py")]
    others = {flag for file in scripts for flag in re.findall(rf'"({FLAG})"', file.read_text())}
    others = FOREIGN_FLAGS | others - {flag for name in COMMANDS for flag in flags_of(name)}
    named = [(page, span) for page, text in PAGES.items() for span in spans(text)]
    assert [(page, span) for page, span in named if set(unknown_flags(span)) - others] == []


@pytest.mark.parametrize("span", ["--sedes", "refresh --top", "tta4sr prepare --split first"])
def test_a_wrong_flag_would_be_noticed(span):
    assert unknown_flags(span)


def test_every_command_and_flag_is_documented():
    text = "\n".join(PAGES.values())
    named = {flag.replace("--no-", "--") for flag in re.findall(FLAG, text)} | {"--help"}
    offered = {flag.replace("--no-", "--") for name in COMMANDS for flag in flags_of(name)}
    assert offered - named == set() and COMMANDS.keys() - set(spans(text)) == set()


def is_default(options, name, stated):
    default = options.model_fields[name].default
    if default is None:  # it is worked out later, and the help says to what
        return stated in options.help(name)
    return stated in (str(default), str(default).removesuffix(".0")) or default == (stated,)


def test_the_defaults_in_tables_of_options_are_true():
    """Those that are one number or one value."""
    row = re.compile(r"^\| `--([\w-]+)` \| `?([\d.]+|(?<=`)\w+)`? \|", re.MULTILINE)
    rows, wrong = row.findall("\n".join(PAGES.values())), []
    for flag, stated in rows:
        name = flag.replace("-", "_")
        owners = [one.options for one in COMMANDS.values() if name in one.options.model_fields]
        if owners and not any(is_default(options, name, stated) for options in owners):
            wrong.append((flag, stated))
    assert len(rows) > 10 and wrong == []


def test_the_python_names_are_those_of_the_docs():
    text = PAGES["running.md"]
    functions = [name for cell in re.findall(r"\| (`tta4sr\..*?) \|", text) for name in spans(cell)]
    [rest] = re.findall(r"`tta4sr\.InputError`.*?Everything else may change", text, re.DOTALL)
    named = {name.removeprefix("tta4sr.") for name in functions + spans(rest)}
    assert named == set(tta4sr.__all__) and all(hasattr(tta4sr, name) for name in named)


@pytest.mark.parametrize("kind", ["Batch", "Events"])
def test_the_attributes_that_own_code_may_use_exist(kind):
    named = set(re.findall(rf"\b{kind.lower()}\.([a-z_]+)", PAGES["policies.md"]))
    owner = getattr(tta4sr, kind)
    assert named and named <= {*dir(owner), *owner.__annotations__}


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """A working folder with the files that the examples speak of."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    release = ROOT / "tests/released/c7b5daf/replay"
    for ours, theirs in {"data": "data", "model": "models", "sweep": "runs"}.items():
        shutil.copytree(release / ours, f"{theirs}/shop")
    Path("my_model.py").write_text("from torch.nn import Module as MyModel")
    yield
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(PAGES[page], "python")])
def test_the_python_examples_run(workplace, page):
    """A block that is headed by a file's name is saved, and any policy that names it evaluated.
    backbones/test_own_model.py and opaque/test_import.py also import the models among them."""
    text, stock = PAGES[page], ["i1", "i2", "i3"]
    names = {"histories": [["i4", "i5"], []], "on_page": stock[:1], "in_stock": stock}
    for code in blocks(text, "python"):
        exec(code, names)
        if module := re.match(r"# (\w+)\.py\n", code):
            Path(f"{module[1]}.py").write_text(code)
    for file in Path().glob("*.py"):
        for policy in re.findall(rf"--tta ([^\s`]*\b{file.stem}\.[^\s`]+)", text):
            given = {"dataset": "data/shop", "model": "models/shop", "actors": 0}
            [run] = tta4sr.evaluate(**given, tta=["none", policy], out=file.stem)
            plain, own = (row["ndcg_at_10"] for row in run["policies"])
            assert 0 < own != plain
    if "result" in names:
        assert len(names["result"].items) == len(names["result"].scores) == 10


def test_load_takes_the_documented_arguments(workplace):
    rules = {"keep_seen": True, "keep_repeats": True, "allow": ["i1", "i2", "i3"], "deny": ["i2"]}
    assert set(rules) | {"force", "device"} <= set(spans(PAGES["serving.md"]))
    recommender = tta4sr.Recommender.load(
        "models/shop", "runs/shop", **rules, force=True, device="cpu"
    )
    assert sorted(recommender.recommend([["i1"]])[0].items) == ["i1", "i3"]
