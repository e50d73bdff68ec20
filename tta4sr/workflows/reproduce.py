"""`reproduce`: runs the steps that each of the paper's tables still needs, then writes it."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import product
from typing import Any

from pydantic import ValidationError

from tta4sr import storage
from tta4sr.backbones import BACKBONES
from tta4sr.backbones.card import ModelCard
from tta4sr.config import read_yaml
from tta4sr.core.plugins import code_digest
from tta4sr.data import paper
from tta4sr.errors import InputError
from tta4sr.evaluation.evaluation import Evaluation, Inputs, Pass, Sample
from tta4sr.execution.executor import Executor
from tta4sr.options.evaluation import SweepOptions
from tta4sr.options.inputs import PrepareOptions, TrainOptions
from tta4sr.options.paper import KeysOptions, ReproduceOptions
from tta4sr.paper import tables
from tta4sr.paper.configs import TABLES, Method, Recipes, Table, config_file
from tta4sr.paper.result_store import MEASUREMENT_VERSION, Command, Measurement, ResultStore, Step
from tta4sr.policy.rules import CandidateRules
from tta4sr.policy.text import NONE
from tta4sr.search.space import Space
from tta4sr.tracking.runs import record_tables
from tta4sr.workflows import console, recording
from tta4sr.workflows.datasets import open_dataset, prepare_dataset
from tta4sr.workflows.key_interactions import check_titles, label_key_interactions
from tta4sr.workflows.models import released_model
from tta4sr.workflows.ranking_run import RankingRun
from tta4sr.workflows.sweep import run_sweep
from tta4sr.workflows.train import run_training


def run_reproduction(options: ReproduceOptions) -> list[dict[str, Any]]:
    specs = {name: Table(**read_yaml(config_file(name))) for name in _table_names(options.table)}
    out = storage.resolve_output(options.out)
    storage.check_file_destination(storage.join(out, "tables"))
    stores, written = _open_stores(options, out), []
    with ExitStack() as stack:
        # One Ray for all steps, and none if there are no steps.
        logs = storage.join(out, "logs")
        connect = cache(lambda: stack.enter_context(options.executor.connected(logs)))
        for store, (name, table) in product(stores, specs.items()):
            fill = partial(tables.fill, name, table, store, list(options.backbone or BACKBONES))
            if options.dry_run:
                _list_work(fill(), store)
                continue
            if options.llm and "llm" in table.selectors and not options.report_only:
                connect()
                _run_command(store.llm_labelling(), store, options)  # retries failed questions
            while (sheet := fill()).steps and not options.report_only:
                connect()
                _run_next(sheet.steps, store, options)
            console.say("\n" + tables.markdown(sheet))
            written.append((sheet, tables.write(sheet, store.folder)))
    if written:
        console.say(f"Tables: {out}")
        recording.report(
            record_tables(written), "The tables are safe; later run this command again"
        )
    return [row for sheet, _ in written for row in tables.records(sheet)]


def _table_names(given: Sequence[str | int]) -> list[str]:
    names = [f"table-{name}" if str(name).isdecimal() else str(name).lower() for name in given]
    for name in set(names) - {*TABLES, "all"}:
        raise InputError(f"unknown table {name:.40}; choose from 1 to 10, figure-6 and all")
    return list(TABLES if "all" in names else dict.fromkeys(names))


def _open_stores(options: ReproduceOptions, out: str) -> list[ResultStore]:
    """One for each dataset. Whatever could stop the work later is checked now."""
    titles = options.titles
    if options.llm and titles and not storage.exists(storage.resolve_input(titles)):
        raise InputError(f"--titles {titles} does not exist")
    methods = {name: Method(**spec) for name, spec in read_yaml(config_file("methods")).items()}
    recipes = _read_recipes(options.recipes)
    llm = options.model_dump(include={"llm", "endpoint"}, exclude_none=True) if options.llm else {}
    code = code_digest(part.name for part in Space.read(recipes.space).parts())
    shared = methods, recipes, options.seeds, options.tune_users, options.released, llm, code
    stores = []
    for given in options.dataset:
        data = open_dataset(given)
        data.check_one_request_per_user("`reproduce`")
        is_papers = paper.is_dataset(given) and data.location == paper.prepared(given)
        paper_name = given if is_papers else None
        if options.llm and not is_papers:
            if titles:
                raise InputError(
                    f"--titles is for the paper's datasets; give it to `prepare` for {given}"
                )
            check_titles(data)
        folder = storage.join(out, paper_name or storage.name(data.location))
        store = ResultStore(folder, data, paper_name, *shared)
        stores.append(store.with_any_figures() if options.report_only else store)
        if stores[-1] is not store:
            console.warn(f"the figures in {folder} were measured by other code than this")
    if len({store.folder for store in stores}) < len(stores):
        raise InputError("two datasets have the same name, so their tables would share a folder")
    return stores


def _read_recipes(given: str) -> Recipes:
    location = config_file(f"recipes-{given}") if given in ("full", "short") else given
    try:
        full = Recipes(**read_yaml(config_file("recipes-full")))
        recipes = full.changed_by(Recipes(**read_yaml(location)))
        recipes.check()
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{given}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    # Hold the recipes to the limits of the commands that will get them. Any folder will do.
    folders: dict[str, Any] = {"dataset": ".", "out": "."}
    KeysOptions(**folders, model=".", **recipes.model_dump()["llm"])
    for name in recipes.train:
        TrainOptions(**folders, **recipes.entry(name).as_flags())
    return recipes


def _list_work(sheet: tables.Sheet, store: ResultStore) -> None:
    left = [line for line in sheet.lines if line.steps]
    console.say(f"{sheet.heading}: {len(left)} row(s) to run")
    for line in left:
        first, method = line.steps[0], store.methods.get(line.method)
        work = [] if isinstance(first, Measurement) else [str(first)]
        is_tuned = isinstance(first, Measurement) and first.conditions.split == "test"
        if method and len(method.settings) > 1 and not is_tuned:
            work.append(f"tune {len(method.settings)} settings")
        console.say(f"  {line.group}, {line.method}: {'; '.join([*work, 'test'])}")


def _run_next(steps: list[Step], store: ResultStore, options: ReproduceOptions) -> None:
    """Run the first step, and any others that can share its evaluation."""
    first = steps[0]
    if isinstance(first, Command):
        _run_command(first, store, options)
        return
    shared = first.conditions
    alike = (s for s in steps if isinstance(s, Measurement) and s.conditions == shared)
    most = max(1, options.executor.passes_per_job // shared.seeds)
    _measure(list(dict.fromkeys(alike))[:most], store, options.executor)


def _run_command(step: Command, store: ResultStore, options: ReproduceOptions) -> None:
    console.say(f"Next: {step}")
    flags: dict[str, Any] = {"dataset": store.dataset.location, "out": step.out} | step.options
    match step.name:
        case "import":
            try:
                released_model(**step.options)
            except InputError as error:
                raise InputError(f"{error}. With --no-released it is trained here") from error
        case "train":
            run_training(TrainOptions(**flags, workers=0 if options.actors == 0 else 1, force=None))
        case "keys":
            if "llm" in flags and store.paper_name:  # the paper's datasets have no titles
                flags["dataset"] = copy = storage.join(store.folder, "dataset")
                log, titles = paper.fetch(store.paper_name), options.titles
                prepare_dataset(
                    PrepareOptions(log=log, out=copy, format="sequences", titles=titles)
                )
            label_key_interactions(KeysOptions(**flags, actors=options.actors))
        case "sweep":  # the paper excludes seen items, whatever the data
            flags["max_users"] = store.dataset.users  # and judges every user
            run_sweep(SweepOptions(**flags, keep_seen=False, actors=options.actors, force=None))


def _measure(steps: list[Measurement], store: ResultStore, executor: Executor) -> None:
    """`none` is always among the policies, so that each has its paired gain."""
    shared, data = steps[0].conditions, store.dataset
    policies = tuple(dict.fromkeys([*(step.policy for step in steps), NONE]))
    more = f" and {len(steps) - 1} more" * (len(steps) > 1)
    console.say(f"Next: {steps[0]}{more}, on {storage.name(shared.model)}")
    run = storage.digest([store.code, *(storage.name(step.out) for step in steps)])
    sample = Sample.of(data, shared.max_users, 0)
    inputs = Inputs(data.location, shared.model, CandidateRules(), None, None, sample, shared.keys)
    seeds = tuple(range(shared.seeds))
    asked = Evaluation(
        inputs, shared.split, [Pass(p, keep_seen=False) for p in policies], seeds, shared.similarity
    )
    ranking = RankingRun(executor, data, ModelCard.open(shared.model))
    with ExitStack() as connections:
        out = storage.join(store.folder, "runs", run)
        fields = ranking.publish(asked, out, [], connections)
    source = {"format_version": MEASUREMENT_VERSION, "run": run}
    for step, row in zip(steps, fields["policies"], strict=False):
        storage.write_json(step.out, source | row | {"users": fields["counts"]["users"]})
