"""`keys` as a command, and `eval --keys`."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from tests import toy
from tests.commands.helpers import read_ranks
from tests.commands.test_mistakes import WATCHED
from tests.key_interactions.conftest import completion, lowest_item, read_labels
from tta4sr import InputError, Recommender, evaluate, keys, prepare, recommend
from tta4sr.core.sequences import Sequences
from tta4sr.data.dataset import Dataset
from tta4sr.evaluation.evaluation import Inputs, Sample
from tta4sr.evaluation.ranker import Ranker
from tta4sr.inference.engine import Engine
from tta4sr.paper.key_interactions import labels as gathering
from tta4sr.policy.rules import CandidateRules

CPU = torch.device("cpu")
KEY_FIRST = "tmask_r:sigma=0.5,m=2,positions=key_first"


@pytest.fixture(scope="module")
def labelled(titled, tmp_path_factory):
    out = str(tmp_path_factory.mktemp("labelled") / "keys")
    keys(dataset=titled.dataset, model=titled.model, out=out, max_users=25, actors=0)
    return out


@pytest.fixture
def untitled(tmp_path):
    (tmp_path / "log.csv").write_text("user_id,item_id,timestamp\nu,i1,1\nu,i2,2\nu,i3,3\nu,i4,4")
    prepare(tmp_path / "log.csv", out=tmp_path / "other", min_count=1, split="last")
    return tmp_path / "other"


def test_eval_ranks_the_labelled_users_and_removes_exactly_their_keys(titled, labelled, tmp_path):
    """Key-first at one half removes all the keys, so it equals `none` on what is left."""
    given = {"dataset": titled.dataset, "model": titled.model, "keep_seen": True, "actors": 0}
    (run,) = evaluate(**given, keys=labelled, tta=["none", KEY_FIRST], out=tmp_path / "run")
    assert run["keys"]["label"] == "selected by leave-one-out influence on model"
    assert run["counts"]["users"] == 25 and run["counts"]["unknown_events"]
    labels, ranks = read_labels(labelled), read_ranks(tmp_path / "run")
    users = sorted(labels)
    assert ranks["user_id"].to_list() == users * 2

    left = [
        [
            item
            for n, item in enumerate(titled.histories[user])
            if item < 60 and n not in labels[user]
        ]
        for user in users
    ]
    bench = Ranker(Inputs(titled.dataset, titled.model, CandidateRules(keep_seen=True)), CPU)
    cases = bench.translate(bench.requests("test"))
    targets = dict(zip(cases.user_ids.to_pylist(), cases.targets, strict=True))
    plain = Engine(toy.model(items=60)).ranks(
        Sequences.from_lists(left), np.array([targets[user] for user in users]), rules=bench.rules
    )
    assert ranks["rank"].to_list()[25:] == plain.tolist() != ranks["rank"].to_list()[:25]


def test_unusable_users_are_left_out_in_any_shard_and_sample(titled, server, tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "_USERS_PER_PART", 10)
    server.reply = lambda titles: lowest_item(titles) if len(titles) % 2 else completion("?")
    out = str(tmp_path / "keys")
    given = {"dataset": titled.dataset, "llm": "chat", "endpoint": server.url, "actors": 0}
    manifest = keys(**given, out=out, concurrency=1)
    assert len(manifest["parts"]) == 3
    assert keys(**given, out=out)["fingerprint"] == manifest["fingerprint"]
    keys(**given, out=out, concurrency=1)

    sample, labels = Sample.of(Dataset.open(titled.dataset), 30, 1), read_labels(out)
    bench = Ranker(
        Inputs(titled.dataset, titled.model, CandidateRules(), sample=sample, key_labels=out), CPU
    )
    found = {}
    for start in range(0, 40, 4):
        cases = bench.requests("test", start, start + 4)
        flags = Sequences(cases.histories.columns["is_key"], cases.histories.offsets).to_lists()
        for user, row in zip(cases.user_ids.to_pylist(), flags, strict=True):
            found[user] = np.flatnonzero(row).tolist()
    assert found == {user: row for user, row in labels.items() if sample.holds([user])[0]}
    assert 0 < len(found) < len(labels) < 40


def test_keys_of_another_dataset_are_refused(titled, labelled, untitled, tmp_path):
    with pytest.raises(InputError, match="for another dataset"):
        evaluate(
            dataset=untitled, model=titled.model, keys=labelled, tta="none", out=tmp_path / "r"
        )


def test_keys_of_another_split_are_refused_before_anything_heavy(titled, labelled, tmp_path):
    flags = f"--dataset={titled.dataset}", f"--model={titled.model}", f"--out={tmp_path / 'run'}"
    words = "eval", *flags, f"--keys={labelled}", "--tta=none", "--on=validation"
    done = subprocess.run([sys.executable, "-c", WATCHED, *words], capture_output=True, text=True)
    assert "are for test histories" in done.stderr and "imported: []" in done.stdout


def test_positions_need_keys(titled, tmp_path):
    given = {"model": titled.model, "actors": 0}
    log = f"{titled.dataset}/../log.csv"
    for call in (
        lambda: evaluate(**given, dataset=titled.dataset, tta=KEY_FIRST, out=tmp_path / "run"),
        lambda: recommend(**given, input=log, policy=KEY_FIRST, out=tmp_path / "top.csv"),
        lambda: Recommender.load(titled.model, KEY_FIRST),
    ):
        with pytest.raises(InputError, match="with --keys"):
            call()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "either --model or --llm"),
        ({"model": "m", "llm": "chat"}, "either --model or --llm"),
        ({"model": "m", "endpoint": "{url}"}, "--endpoint needs --llm"),
        ({"llm": "chat", "endpoint": ""}, "must be a base URL"),
        ({"llm": "chat", "endpoint": "{host}"}, "must be a base URL"),
        ({"llm": "chat", "endpoint": "http://me:hush@{host}"}, "no password"),
        ({"llm": "chat", "endpoint": "{url}?key=hush"}, "no password or query"),
        ({"llm": "chat", "endpoint": "{url}"}, "prepare it with --titles"),
    ],
)
def test_a_mistake_names_its_cause(untitled, server, tmp_path, given, cause):
    places = {"url": server.url, "host": server.url.removeprefix("http://")}
    given = {name: value.format(**places) for name, value in given.items()}
    with pytest.raises(InputError, match=cause) as refusal:
        keys(dataset=untitled, out=tmp_path / "keys", actors=0, **given)
    assert "hush" not in str(refusal.value) and not server.requests
