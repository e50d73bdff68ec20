"""`reproduce`: runs the steps that each of the paper's tables still needs, then writes it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

from pydantic import ValidationError

from tta4sr import storage
from tta4sr.backbones import BACKBONES
from tta4sr.config import read_yaml
from tta4sr.core.code_digest import code_digest
from tta4sr.data import paper
from tta4sr.errors import InputError, unknown
from tta4sr.execution.executor import Executor
from tta4sr.paper.reproduction import rendering, sheets
from tta4sr.paper.reproduction.configs import TABLES, Method, Recipes, Table, config_file
from tta4sr.paper.reproduction.result_store import ResultStore
from tta4sr.paper.reproduction.steps import Measurement
from tta4sr.search.space import Space
from tta4sr.tracking.tables import record_tables
from tta4sr.workflows import console, recording
from tta4sr.workflows.datasets import open_dataset
from tta4sr.workflows.key_interactions import check_llm, check_titles
from tta4sr.workflows.reproduce_steps import StepRunner


def run_reproduction(
    table: Sequence[str | int],
    out: str,
    dataset: Sequence[str],
    backbone: Sequence[str],
    recipes: str,
    released: bool,
    seeds: int,
    tune_users: int | None,
    llm: str | None,
    endpoint: str | None,
    titles: str | None,
    dry_run: bool,
    report_only: bool,
    executor: Executor,
    check_flags: Callable[[str, dict[str, Any]], object],
) -> list[dict[str, Any]]:
    """`check_flags` holds some flags of the named command to that command's limits."""
    tables = {name: Table(**read_yaml(config_file(name))) for name in _table_names(table)}
    methods = {name: Method(**spec) for name, spec in read_yaml(config_file("methods")).items()}
    for name in set(backbone) - BACKBONES.keys():
        raise unknown("backbone", name, BACKBONES)
    if llm or endpoint:
        _check_llm(llm, endpoint, titles, dataset, needs_model=not (dry_run or report_only))
    llm_options = {key: value for key, value in {"llm": llm, "endpoint": endpoint}.items() if value}
    chosen = _read_recipes(recipes)
    check_flags("keys", {str(flag): value for flag, value in chosen.llm.items()})
    for name in chosen.train:
        check_flags("train", chosen.entry(name).as_flags())
    code = code_digest(part.name for part in Space.read(chosen.space).parts())
    options = methods, chosen, seeds, tune_users, released, llm_options, code
    out = storage.resolve_output(out)
    storage.check_file_destination(storage.join(out, "tables"))
    stores = []
    for given in dataset:
        data = open_dataset(given)
        data.refuse_replay("`reproduce`")
        is_papers = paper.is_dataset(given) and data.location == paper.prepared(given)
        paper_name = given if is_papers else None
        if llm and not is_papers:
            if titles:
                raise InputError(
                    f"--titles is for the paper's datasets; give it to `prepare` for {given}"
                )
            check_titles(data)
        folder = storage.join(out, paper_name or storage.name(data.location))
        store = ResultStore(folder, data, paper_name, *options)
        stores.append(store.with_any_figures() if report_only else store)
        if stores[-1] is not store:
            console.warn(f"the figures in {folder} were measured by other code than this")
    if len({store.folder for store in stores}) < len(stores):
        raise InputError("two datasets have the same name, so their tables would share a folder")

    written = []
    with ExitStack() as stack:
        logs = storage.join(out, "logs")
        connect = cache(lambda: stack.enter_context(executor.connected(logs)))
        for store in stores:
            for name, spec in tables.items():
                fill = partial(sheets.fill, name, spec, store, list(backbone or BACKBONES))
                if dry_run:
                    _list_work(fill(), store)
                    continue
                runner = StepRunner(store, executor, titles)
                if llm and "llm" in spec.selectors and not report_only:
                    connect()
                    runner.run_next([store.llm_labelling()])  # retries failed questions
                while not report_only and (steps := [s for x in fill().lines for s in x.steps]):
                    connect()
                    runner.run_next(steps)
                sheet = fill()
                console.say("\n" + rendering.markdown(sheet))
                written.append((sheet, rendering.write(sheet, store.folder)))
    if written:
        console.say(f"Tables: {out}")
        recording.report(
            record_tables(written).receipt(), "The tables are safe; later run this command again"
        )
    return [row for sheet, _ in written for row in rendering.records(sheet)]


def _table_names(given: Sequence[str | int]) -> list[str]:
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
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{given}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    return recipes


def _list_work(sheet: sheets.Sheet, store: ResultStore) -> None:
    left = [line for line in sheet.lines if line.steps]
    console.say(f"{sheet.heading}: {len(left)} row(s) to run")
    for line in left:
        first, method = line.steps[0], store.methods.get(line.method)
        work = [] if isinstance(first, Measurement) else [str(first)]
        is_tuned = isinstance(first, Measurement) and first.conditions.split == "test"
        if method and len(method.settings) > 1 and not is_tuned:
            work.append(f"tune {len(method.settings)} settings")
        console.say(f"  {line.group}, {line.method}: {'; '.join([*work, 'test'])}")
