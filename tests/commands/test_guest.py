"""Inside someone else's notebook, script or server."""

import importlib
import json
import logging
import multiprocessing
import os
import random
import shutil
import signal
import sys
import uuid

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from mlflow.pyfunc import scoring_server

import tta4sr
from tests import toy
from tests.commands.helpers import read_ranks
from tta4sr import InputError, Recommender
from tta4sr.tracking.tracker import Tracker

OPERATOR = """
import tta4sr

@tta4sr.operator
def latest(batch):
    return tta4sr.Views(batch.items[..., -{}:])
"""


@pytest.fixture
def model(tmp_path):
    toy.model(ids=[str(n) for n in range(toy.ITEMS)]).save(folder := str(tmp_path / "model"), {})
    return folder


def state():
    return (
        dict(os.environ),
        (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        (torch.get_num_threads(), torch.is_grad_enabled(), torch.backends.cudnn.allow_tf32),
        (signal.getsignal(signal.SIGTERM), sys.excepthook, logging.getLogger("mlflow").level),
        (mlflow.get_tracking_uri(), mlflow.active_run().info.run_id),
    )


def test_calls_leave_the_callers_state_as_it_was(shop, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_TIMEOUT", raising=False)
    given, model = {"dataset": shop.dataset}, tmp_path / "model"
    theirs = mlflow.create_experiment(uuid.uuid4().hex)
    with mlflow.start_run(experiment_id=theirs) as run:
        before = state()
        for call in (
            lambda: tta4sr.train(**given, out=model, epochs=1, width=8, depth=1, workers=0),
            lambda: tta4sr.evaluate(**given, model=model, tta="cmr", out=tmp_path / "a", actors=0),
            lambda: Recommender.load(model, "tmask_r").recommend([["synthetic-item-1"]]),
            lambda: tta4sr.log_model(model=model, register_as=uuid.uuid4().hex),
        ):
            call()
            assert state() == before
    (only,) = mlflow.MlflowClient().search_runs([theirs])
    assert only.info.run_id == run.info.run_id and not only.data.params


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_answers_or_names_the_cure(shop, tmp_path):
    threads, fork = torch.get_num_threads(), multiprocessing.get_context("fork")
    histories, answers = [[f"synthetic-item-{n}" for n in range(50)]] * 200, fork.SimpleQueue()

    def child():
        answers.put(recommender.recommend(histories)[0].items)
        with pytest.raises(InputError, match="`spawn`"):
            tta4sr.prepare(shop.log, out=tmp_path / "data")

    torch.set_num_threads(2)
    try:
        recommender = Recommender.load(shop.model)
        expected = recommender.recommend(histories)[0].items
        (process := fork.Process(target=child, daemon=True)).start()
        process.join(60)
    finally:
        torch.set_num_threads(threads)
    assert process.exitcode == 0 and answers.get() == expected


def test_an_operator_that_was_edited_runs_as_it_is_now(shop, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    name, ranks = f"edited_{uuid.uuid4().hex}", []
    given = {"dataset": shop.dataset, "model": shop.model, "out": tmp_path / "run", "actors": 0}
    for length in 1, 20:
        (tmp_path / f"{name}.py").write_text(OPERATOR.format(length))
        importlib.reload(importlib.import_module(name))
        tta4sr.evaluate(**given, tta=f"{name}.latest", seeds=1)
        ranks.append(read_ranks(tmp_path / "run")["rank"])
    monkeypatch.setattr(sys.modules["__main__"], "latest", None, raising=False)
    exec(OPERATOR.format(1), vars(sys.modules["__main__"]))  # as a notebook runs a cell
    tta4sr.evaluate(**given, tta="__main__.latest", seeds=1)
    in_cell = read_ranks(tmp_path / "run").filter(policy="__main__.latest")["rank"]
    assert not ranks[0].equals(ranks[1]) and in_cell.equals(ranks[0][: len(in_cell)])


def test_a_served_model_takes_what_the_recommender_takes(model):
    served = mlflow.pyfunc.load_model(tta4sr.log_model(model=model))
    assert served.metadata.get_output_schema().input_names()[:2] == ["items", "scores"]
    assert len(served.predict(served.input_example)) == 1

    def post(**body):
        schema = served.metadata.get_input_schema()
        reply = scoring_server.invocations(json.dumps(body), "application/json", served, schema)
        return [one["items"] for one in json.loads(reply.response)["predictions"]]

    histories = [[1, 2], None, ["1", "2"]]
    expected = [x.items for x in Recommender.load(model).recommend([[1, 2], [], [1, 2]])]
    assert post(dataframe_records=[{"history": ids} for ids in histories]) == expected
    split = {"columns": ["history"], "data": [[ids] for ids in histories]}
    assert post(dataframe_split=split) == expected
    assert [x["items"] for x in served.predict(pd.DataFrame({"history": histories}))] == expected
    with pytest.raises(mlflow.MlflowException, match="top must be from 1"):
        post(dataframe_records=[{"history": [1]}], params={"top": 0})


def test_the_default_store_is_in_the_working_folder_whatever_its_name(
    tracking_uri, tmp_path, monkeypatch
):
    (folder := tmp_path / "why? 100%20 #1").mkdir()
    Tracker()
    shutil.copy(tracking_uri.removeprefix("sqlite:///"), folder)  # a new store takes seconds
    monkeypatch.chdir(folder)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    before = (folder / "mlflow.db").read_bytes()
    assert Tracker(uuid.uuid4().hex).error is None and list(tmp_path.iterdir()) == [folder]
    assert (folder / "mlflow.db").read_bytes() != before
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not stop root
    assert "MLFLOW_TRACKING_URI" in Tracker().error


def test_a_deleted_experiment_is_named_with_the_remedy(monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name := uuid.uuid4().hex)
    mlflow.delete_experiment(number := mlflow.create_experiment(name))
    assert name in Tracker().error and f"experiments restore -x {number}" in Tracker().error


def test_on_databricks_an_experiment_is_a_workspace_path(monkeypatch):
    monkeypatch.setattr(Tracker, "_open", lambda _: None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks://profile")
    assert Tracker(" trials").experiment == "/Shared/tta4sr trials"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/team/tta")
    assert Tracker().experiment == "/Users/team/tta"
