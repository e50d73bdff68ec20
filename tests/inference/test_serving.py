import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import toy
from tests.evidence.test_kinds import INDEX, MODEL
from tests.inference.test_against_plain import TINY
from tta4sr import InputError, Recommender, limits, recommend, refresh
from tta4sr.backbones.card import ModelCard
from tta4sr.core.sequences import Sequences
from tta4sr.inference.budget import Budget
from tta4sr.inference.engine import Engine
from tta4sr.policy.rules import CandidateRules, HistoryOptions
from tta4sr.policy.stored import StoredPolicy
from tta4sr.policy.text import Policy

BLEND = Policy.parse("tmask_r:m=3+cooccurrence:weight=2+popularity:weight=0.2")


@pytest.fixture
def saved(tmp_path):
    model, run = tmp_path / "model", tmp_path / "run"
    MODEL.save(str(model), {})
    INDEX.write(str(tmp_path / "index"))
    rules, fingerprint = CandidateRules(deny=("i6",)), ModelCard.open(str(model)).fingerprint
    StoredPolicy(BLEND, 7, rules, HistoryOptions(), fingerprint, str(tmp_path / "index")).write(
        str(run)
    )
    return model, run / "policy.json"


@pytest.mark.parametrize(
    "rules", [{}, {"keep_seen": True}, {"allow": tuple(f"i{n}" for n in range(0, 40, 2))}]
)
def test_a_targets_place_in_the_list_is_its_rank(saved, rules):
    lists = [np.random.default_rng(n).permutation(40)[: n % 9].tolist() for n in range(30)]
    found = Recommender.load(*saved, **rules).recommend([[f"i{n}" for n in h] for h in lists], 99)
    resolved = CandidateRules(deny=("i6",), **rules).resolve(MODEL.catalogue)
    engine, histories = Engine(MODEL, None, INDEX), Sequences.from_lists(lists)
    for target in range(0, toy.ITEMS, 3):
        ranks = engine.ranks(histories, np.full(30, target), BLEND, 7, resolved)
        for rank, listed in zip(ranks, found, strict=True):
            assert listed.items[rank - 1 : rank] == [f"i{target}"] * (f"i{target}" in listed.items)
            assert (rank > toy.ITEMS) == (f"i{target}" not in listed.items)


def test_unknown_items_and_repeats_are_skipped(saved):
    histories = [["i1", "i2", "i3"], ["i1", "gone", "i2", "i1", "i3"]]
    clean, messy = Recommender.load(*saved).recommend(histories)
    assert (messy.items, messy.unknown, messy.fallback) == (clean.items, 1, False)
    assert (
        Recommender.load(*saved, keep_repeats=True).recommend(histories)[1].scores != clean.scores
    )


def test_no_known_item_gets_popular_items_that_the_rules_allow(saved):
    for found in Recommender.load(*saved).recommend([["gone"], []], top=3):
        assert (found.items, found.fallback) == (["i13", "i20", "i27"], True)


def test_a_policy_refuses_other_weights_unless_forced(saved, tmp_path):
    toy.model("gru4rec").save(str(tmp_path / "other"), {})
    with pytest.raises(InputError, match="tuned for the weights"):
        Recommender.load(tmp_path / "other", saved[1])
    assert Recommender.load(tmp_path / "other", saved[1], force=True).recommend([["i1"]])[0].items


def test_mistakes(saved):
    recommender = Recommender.load(saved[0], "tmask_r")
    with pytest.raises(InputError, match="expected a list of item ids"):
        recommender.recommend(["i1", "i2"])
    with pytest.raises(InputError, match="longer than the limit"):
        recommender.recommend([["i1"] * (limits.HISTORY_LENGTH + 1)])
    with pytest.raises(InputError, match="needs an evidence index"):
        Recommender.load(saved[0], "none+popularity")
    with pytest.raises(InputError, match="leave none of the model's items"):
        Recommender.load(saved[0], allow=["gone"])
    saved[1].write_text(json.dumps({"format_version": 1, "policy": "none"}))
    with pytest.raises(InputError, match=r"not a whole policy\.json"):
        Recommender.load(*saved)


def test_refresh_keeps_the_weights_and_learns_the_new_log(saved, tmp_path):
    rows = [f"u{n},{item},{time}" for n in range(900) for time, item in enumerate(["i38", "i39"])]
    (tmp_path / "now.csv").write_text("\n".join(["user,item,time", *rows, "u0,gone,9"]))
    refresh(model=saved[0], policy=saved[1], input=tmp_path / "now.csv", out=tmp_path / "fresh")
    old, new = (StoredPolicy.read(str(path)) for path in (saved[1], tmp_path / "fresh"))
    assert replace(new, index_file=old.index_file) == old
    assert Recommender.load(*saved).recommend([["i38"]])[0].items[0] != "i39"
    assert Recommender.load(saved[0], tmp_path / "fresh").recommend([["i38"]])[0].items[0] == "i39"


def test_serving_imports_no_cluster_library(saved):
    script = (
        "import sys, tta4sr\n"
        "sys.modules['scipy'] = None  # as if it were missing. Numba imports it where it can\n"
        "tta4sr.Recommender.load(*sys.argv[1:]).recommend([['i1']])\n"
        "print({'ray', 'mlflow', 'polars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *saved], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"keep_seen": "false"}, "check 'keep_seen'"),
        ({"candidates": {"allow": None, "deny": "i7"}}, "check 'deny'"),
        ({"candidates": {"allow": [7], "deny": []}}, "check 'allow'"),
        ({"replay": {"refresh_every": "soon"}}, "check 'replay'"),
        ({"evidence_sha256": "0"}, "is not the index of the policy"),
        ({"format_version": 99}, "upgrade tta4sr"),
    ],
)
def test_an_edited_policy_is_not_misread(saved, change, cause):
    saved[1].write_text(json.dumps(json.loads(saved[1].read_text()) | change))
    with pytest.raises(InputError, match=cause):
        Recommender.load(*saved)


def test_policy_text_is_never_taken_for_a_path(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "none").mkdir()
    for text in "none", "+".join(["none:weight=0.5"] * 20):
        assert Recommender.load(saved[0], text).recommend([["i1"]])[0].items


@pytest.mark.parametrize(
    ("settings", "cause"), [("keep=13", "raised ValueError: unlucky"), ("keep=-1", "must survive")]
)
def test_a_mistake_in_an_own_operator_is_named(saved, settings, cause):
    recommender = Recommender.load(saved[0], f"tests.commands.own_operators.latest:{settings}")
    with pytest.raises(InputError, match=cause):
        recommender.recommend([["i1"]])


def test_a_log_of_strangers_is_refused_before_it_replaces_anything(saved, tmp_path):
    (tmp_path / "log.csv").write_text("user,item,time\nu1,gone,1\n")
    with pytest.raises(InputError, match="the model knows no item of"):
        recommend(model=saved[0], input=tmp_path / "log.csv", out=tmp_path / "top.csv")


@pytest.mark.parametrize("budget", [Budget(), TINY], ids=["one tile", "many tiles"])
def test_a_requests_own_lists_only_take_items_out_of_its_full_list(saved, budget):
    random, ids = np.random.default_rng(0), [*(f"i{n}" for n in range(toy.ITEMS)), "gone"]

    def some(most):
        return random.choice(ids, random.integers(most)).tolist()

    histories = [some(6) for _ in range(60)]
    exclude, allow = (
        [some(30) if random.random() < 0.7 else None for _ in histories] for _ in "ab"
    )
    recommender = Recommender.load(*saved)
    recommender._engine.budget = budget
    whole = recommender.recommend(histories, toy.ITEMS)
    found = recommender.recommend(histories, 8, exclude, allow)
    for full, own, never, only in zip(whole, found, exclude, allow, strict=True):
        left = set(ids if only is None else only) - set(never or [])
        assert own.items == [item for item in full.items if item in left][:8]
    assert any(own.fallback for own in found) and [] in allow
    assert recommender.recommend([["i1"]], allow=[["i1", "i2", "i6"]])[0].items == ["i2"]


@pytest.mark.parametrize("lists", [["i2"], "i", [["i2"], ["i3"]], [], 7])
def test_lists_that_are_not_one_per_history_are_refused(saved, lists):
    with pytest.raises(InputError, match="exclude needs one list of item ids, or None, for each"):
        Recommender.load(*saved).recommend([["i1"]], exclude=lists)


def test_the_hosts_default_dtype_does_not_change_a_list(saved, request):
    recommender, histories = Recommender.load(*saved), [["i1", "i2"], ["i3"]]
    expected = recommender.recommend(histories)
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    assert recommender.recommend(histories[:1])[0].items == expected[0].items
    assert recommender.recommend(histories) == expected
