"""`tta4sr reproduce`."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Annotated, Any

from pydantic import Field, ValidationError

from tta4sr import limits, storage
from tta4sr.backbones import BACKBONES
from tta4sr.commands import console, named, running
from tta4sr.commands.arguments import Actors, Location, OneOrMore, command
from tta4sr.commands.config import read_yaml
from tta4sr.commands.keys import check_llm, check_titles
from tta4sr.commands.reproduce_steps import Runner
from tta4sr.data import paper
from tta4sr.errors import InputError, unknown
from tta4sr.reproduction import sheets, writing
from tta4sr.reproduction.ledger import Ledger
from tta4sr.reproduction.steps import Measurement
from tta4sr.reproduction.study import TABLES, Method, Recipes, Table, config_file
from tta4sr.search.space import SHIPPED, Space

_PARAMS = "model", "method", "policy", "ranked_users", "origin", "keys"


@command
def reproduce(
    table: Annotated[
        Sequence[str | int],
        OneOrMore,
        Field(min_length=1, description="1 to 10, figure-6, or all."),
    ],
    *,
    out: Annotated[Location, Field(description="The folder for the tables and all their work.")],
    dataset: Annotated[
        Sequence[Location],
        OneOrMore,
        Field(min_length=1, description="beauty, sports, home, yelp or a folder. May repeat."),
    ] = ("beauty",),
    backbone: Annotated[
        Sequence[str], OneOrMore, Field(description="Run only this backbone's rows. May repeat.")
    ] = (),
    recipes: Annotated[
        Location, Field(description="How to train what is missing: full, short or a YAML file.")
    ] = "full",
    released: Annotated[
        bool, Field(description="Use the authors' SASRec and GRU4Rec weights, or train them.")
    ] = True,
    seeds: Annotated[int, Field(ge=1, le=limits.SEEDS, description="Seeds of TTA.")] = 5,
    tune_users: Annotated[
        int | None, Field(ge=1, description="Choose settings on this many validation users.")
    ] = None,
    llm: Annotated[Location | None, Field(description="For Table 4, as in `tta4sr keys`.")] = None,
    endpoint: Annotated[str | None, Field(description="The server of --llm.")] = None,
    titles: Annotated[
        Location | None, Field(description="Item titles for --llm; the paper's files have none.")
    ] = None,
    dry_run: Annotated[bool, Field(description="Only list the work that is left.")] = False,
    report_only: Annotated[
        bool, Field(description="Run nothing; write the tables from the work under these options.")
    ] = False,
    actors: Actors = None,
) -> list[dict[str, Any]]:
    """Measure the paper's tables, and print our figures beside the paper's.

    Finished work is reused, so the same command goes on after an interruption.
    """
    tables = {name: Table(**read_yaml(config_file(name))) for name in _names(table)}
    methods = {name: Method(**spec) for name, spec in read_yaml(config_file("methods")).items()}
    for name in set(backbone) - BACKBONES.keys():
        raise unknown("backbone", name, BACKBONES)
    if llm or endpoint:
        _check_llm(llm, endpoint, titles, dataset, needs_model=not (dry_run or report_only))
    asked = {key: value for key, value in {"llm": llm, "endpoint": endpoint}.items() if value}
    options = methods, _read_recipes(recipes), seeds, tune_users, released, asked
    out = storage.resolve_output(out)
    storage.check_file_destination(storage.join(out, "tables"))
    ledgers = []
    for given in dataset:
        data = named.open_dataset(given)
        is_papers = paper.is_dataset(given) and data.location == paper.prepared(given)
        paper_name = given if is_papers else None
        if llm and not is_papers:
            if titles:
                raise InputError(
                    f"--titles is for the paper's datasets; give it to `prepare` for {given}"
                )
            check_titles(data)
        folder = storage.join(out, paper_name or storage.name(data.location))
        ledgers.append(Ledger(folder, data, paper_name, *options))
    if len({ledger.folder for ledger in ledgers}) < len(ledgers):
        raise InputError("two datasets have the same name, so their tables would share a folder")

    written = []
    with ExitStack() as stack:
        logs = storage.join(out, "logs")
        connect = cache(lambda: stack.enter_context(running.cluster(logs, actors)))
        for ledger in ledgers:
            for name, spec in tables.items():
                fill = partial(sheets.fill, name, spec, ledger, list(backbone or BACKBONES))
                if dry_run:
                    _list_work(fill(), ledger)
                    continue
                runner = Runner(ledger, actors, titles)
                if llm and "llm" in spec.selectors and not report_only:
                    connect()
                    runner.run_next([ledger.llm_labelling()])  # asks only what is new, or failed
                while not report_only and (steps := [s for x in fill().lines for s in x.steps]):
                    connect()
                    runner.run_next(steps)
                sheet = fill()
                console.say("\n" + writing.markdown(sheet))
                written.append((sheet, writing.write(sheet, ledger.folder)))
    if written:
        console.say(f"Tables: {out}")
        _record(written)
    return [row for sheet, _ in written for row in writing.records(sheet)]


def _names(given: Sequence[str | int]) -> list[str]:
    names = [f"table-{name}" if str(name).isdecimal() else str(name).lower() for name in given]
    for name in set(names) - {*TABLES, "all"}:
        raise InputError(f"unknown table {name:.40}; choose from 1 to 10, figure-6 and all")
    return list(TABLES if "all" in names else dict.fromkeys(names))


def _check_llm(
    llm: str | None,
    endpoint: str | None,
    titles: str | None,
    datasets: Sequence[str],
    needs_model: bool,
) -> None:
    if endpoint or needs_model:
        check_llm(llm, endpoint)
    if any(map(paper.is_dataset, datasets)) and not titles:
        raise InputError("--llm needs --titles, since the paper's files hold only item numbers")
    if titles and len(datasets) > 1:
        raise InputError("--titles fits one dataset; run each --dataset on its own")
    if titles and not storage.exists(storage.resolve_input(titles)):
        raise InputError(f"--titles {titles} does not exist")


def _read_recipes(given: str) -> Recipes:
    location = config_file(f"recipes-{given}") if given in ("full", "short") else given
    try:
        full = Recipes(**read_yaml(config_file("recipes-full")))
        recipes = full.changed_by(Recipes(**read_yaml(location)))
        recipes.check()
        Space.of(read_yaml(SHIPPED.get(recipes.space, recipes.space)), recipes.space)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{given}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    return recipes


def _list_work(sheet: sheets.Sheet, ledger: Ledger) -> None:
    left = [line for line in sheet.lines if line.steps]
    console.say(f"{sheet.heading}: {len(left)} row(s) to run")
    for line in left:
        first, method = line.steps[0], ledger.methods.get(line.method)
        work = [] if isinstance(first, Measurement) else [str(first)]
        is_tuned = isinstance(first, Measurement) and first.conditions.split == "test"
        if method and len(method.settings) > 1 and not is_tuned:
            work.append(f"tune {len(method.settings)} settings")
        console.say(f"  {line.group}, {line.method}: {'; '.join([*work, 'test'])}")


def _record(written: list[tuple[sheets.Sheet, list[str]]]) -> None:
    """A run per table with its files, and a nested run per measured row."""
    from tta4sr.tracking import Tracker

    tracker, tags = Tracker(), {"tta4sr.kind": "reproduction"}
    for sheet, files in written:
        shared = {"table": sheet.name, "dataset": sheet.dataset}
        parent = tracker.start(f"{sheet.name} on {sheet.dataset}", shared, tags)
        for line, record in zip(sheet.lines, writing.records(sheet), strict=True):
            if line.ours and not line.is_share:  # a share would pass for a metric
                params = shared | {key: record[key] for key in _PARAMS}
                run = tracker.start(f"{line.group} {line.method}".strip(), params, tags, parent)
                tracker.log(run, {k: v for k, v in record.items() if isinstance(v, float)})
                tracker.finish(run)
        tracker.finish(parent, files)
    if tracker.error:
        console.warn(f"{tracker.summary()}. The tables are safe; later run this command again")
    else:
        console.say(tracker.summary())
