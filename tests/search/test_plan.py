"""The search and the verdict, on simulated ranks."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tta4sr import InputError, limits
from tta4sr.config import read_yaml
from tta4sr.core.accuracy import per_request
from tta4sr.core.durations import DAY
from tta4sr.data.protocol import Protocol
from tta4sr.evaluation.metrics import Gain
from tta4sr.policy.text import NONE, Policy
from tta4sr.search.plan import Search, SearchSetup
from tta4sr.search.space import SHIPPED, Space

PAPER = Space.of(read_yaml(SHIPPED["paper"]), "paper")
BASELINES = {"bestsellers": Policy.parse("recent"), "buy again": Policy.parse("repeat+recent")}
PLAIN, REPLAY = SearchSetup(), SearchSetup(Protocol(is_replay=True), True, False, BASELINES)


def drive(search, run):
    """The search's result, if `run` gives each trial's outcome."""
    rounds, outcomes = search.rounds(), None
    try:
        while True:
            outcomes = [run(trial) for trial in rounds.send(outcomes).trials]
    except StopIteration as end:
        return end.value


def simulated(space, users, seed, lift=lambda part: 0, per_operator=False, spread=0.5, setup=PLAIN):
    """A policy scatters each user's log rank, and `lift` lowers it. `none` scatters it alike."""
    random = np.random.default_rng(seed)
    difficulty = random.normal(5, 2, users)

    def run(trial):
        if trial.fit:
            return {"policy": str(trial.policy), "seconds": 0}
        own = difficulty[round(trial.low * users) : round(trial.high * users)]
        try:
            logs = own + random.normal(0, spread, len(own)) - lift(trial.policy.parts[0])
        except RuntimeError as error:
            return {"error": str(error)}
        ranks = np.ceil(np.exp(logs))
        return {"ranks": ranks, "users": np.arange(len(own)) // 3, "seconds": random.random()}

    return drive(Search(space, users // 2, seed, per_operator, setup), run)


def peak_at(name, key, value):
    return lambda part: (
        (part.name == name) * (0.6 - abs(dict(part.settings).get(key, 0) - value) * 2)
    )


@pytest.mark.parametrize("setup", [PLAIN, REPLAY], ids=["leave-one-out", "replay"])
@pytest.mark.parametrize("users", [300, 3000])
def test_where_nothing_helps_the_verdict_rarely_says_ship(users, setup):
    """Every finalist is as good as `none`, which gives luck the most tries."""
    operators = {name: PAPER.operators[name] for name in ("tmask_r", "mask")}
    space = Space.of({"operators": operators, "blend": ["mask", "trend", "spectral"]}, "null")
    choices = [simulated(space, users, seed, setup=setup).choice for seed in range(400)]
    tempted = [c.gain(c.leaders[0]) for c in choices if c.leaders[0].policy != NONE]
    assert len(tempted) > 350  # the search nearly always finds a lucky winner
    assert np.mean([choice.chosen.policy != NONE for choice in choices]) <= 0.05
    assert 0.93 <= np.mean([gain.low <= 0 <= gain.high for gain in tempted]) <= 0.98


def test_trying_times_and_kinds_does_not_raise_the_risk_of_a_false_gain():
    content = {"operators": {"crop": {}, "session": {}}, "blend": ["trend", "trend:kind=a,fade=1d"]}
    found = [simulated(Space.of(content, "null"), 300, seed, setup=REPLAY) for seed in range(400)]
    assert np.mean([one.choice.chosen.policy != NONE for one in found]) <= 0.05
    assert all("with times" in one.rows for one in found)
    for rows in (one.rows for one in found if not one.choice.chosen.policy.context):
        assert rows["without times"].searched == rows["chosen"].searched


def test_intervals_cover_a_true_gain_at_their_rate():
    random = np.random.default_rng(0)
    logs = random.normal(5, 2, (2000, 1000))
    before = per_request(np.ceil(np.exp(logs)).ravel())
    after = per_request(np.ceil(np.exp(logs + random.normal(-0.2, 0.5, logs.shape))).ravel())
    truth = (after - before).mean()
    gains = map(Gain.paired, after.reshape(logs.shape), before.reshape(logs.shape))
    assert 0.935 <= np.mean([gain.low <= truth <= gain.high for gain in gains]) <= 0.965


def test_hopeless_settings_stop_early_and_the_best_wins():
    search = simulated(PAPER, 24_000, 0, peak_at("crop", "ratio", 0.7))
    assert search.rows["operator"].policy == Policy.parse("crop:ratio=0.7")
    assert len(search.board[Policy.parse("crop:ratio=0.1")].ranks) == 1500
    tried = Counter(
        policy.parts[0].name for policy, one in search.board.items() if one.stage != "m"
    )
    assert tried["crop"] == 9 and [*tried.values()].count(3) == 6  # only the best get a closer look
    assert Counter(found.status for found in search.board.values())["stopped"] == 6 * 3 + 3 * 9 - 3
    assert search.board[Policy.parse("tmask_r:sigma=0.9")].status == "complete"  # on a curve


@pytest.mark.parametrize("ratio", [0.1, 0.3, 0.4, 0.6, 0.9])
def test_a_best_setting_is_found_between_those_that_are_tried_first(ratio):
    search = simulated(PAPER, 24_000, 0, peak_at("mask", "ratio", ratio))
    assert search.rows["operator"].policy == Policy.parse(f"mask:ratio={ratio}")


@pytest.mark.parametrize("is_opaque", [False, True])
@pytest.mark.parametrize(("on_search", "held_back", "chosen"), [(3, 3, 3), (3, 5, 5), (10, 10, 10)])
def test_a_chosen_operator_gets_the_fewest_views_that_do_as_well(
    on_search, held_back, chosen, is_opaque
):
    def run(trial):
        size = round(trial.high * 24_000) - round(trial.low * 24_000)
        part, enough = trial.policy.parts[0], held_back if trial.low == 0.5 else on_search
        m = dict(part.settings).get("m", 0) * str(part).startswith("crop:ratio=0.5")
        found = 0.5 + min(m, 10) / 10_000 if m >= enough else 0.1 + m / 100
        ranks = np.where(np.arange(size) < found * size, 1, 50)
        return {"policy": "none", "ranks": ranks, "users": range(size), "seconds": 0}

    search = Search(PAPER, 12_000, 0, False, PLAIN)
    rows = drive(search.for_opaque_model() if is_opaque else search, run).rows
    assert rows["chosen"].policy == Policy.parse(f"crop:ratio=0.5,m={chosen}")
    assert rows["operator"].policy == rows["paper"].policy == Policy.parse("crop:ratio=0.5,m=10")
    assert ("fewer views" in rows) == (chosen < 10)


def test_an_opaque_models_operators_are_tried_within_a_budget():
    def forward_passes(search):
        trials = []

        def run(trial):
            trials.append(trial)
            size = round(trial.high * 24_000) - round(trial.low * 24_000)
            rank = 1 if trial.policy == Policy.parse("crop:ratio=0.5") else 50
            return {"policy": "none", "ranks": [rank] * size, "users": range(size), "seconds": 0}

        assert drive(search, run).choice.chosen.policy == Policy.parse("crop:ratio=0.5")
        first = [t for t in trials if t.low == 0 and t.policy != NONE and not t.fit]
        # Fewer views are tried only after the choice.
        first = [t for t in first if dict(t.policy.parts[0].settings).get("m", 10) >= 7]
        return sum(t.high * 24_000 * t.policy.parts[0].copies for t in first)

    usual = Search(PAPER, 12_000, 0, False, PLAIN)
    assert forward_passes(usual.for_opaque_model()) <= 300_000 < forward_passes(usual) / 5
    for unchanged in replace(usual, requests=600), replace(usual, per_operator=True):
        assert unchanged.for_opaque_model() == unchanged


def test_a_blend_takes_an_operators_best_setting_even_if_all_stopped_early():
    def lift(part):
        return 1.5 if part.name == "crop" else 0.5 * (str(part) == "mask:ratio=0.8,m=10")

    operators = {name: PAPER.operators[name] for name in ("crop", "mask")}
    space = Space.of({"operators": operators, "blend": ["mask"]}, "space")
    search = simulated(space, 24_000, 0, lift)
    masks = [found for policy, found in search.board.items() if policy.parts[0].name == "mask"]
    assert {found.status for found in masks} == {"stopped"}
    assert search.rows["views"].policy == Policy.parse("none+mask:ratio=0.8")


def replayed(lift, blend=("cooccurrence",), tuned=lambda policy: policy, operators=None):
    """`lift` gets a policy's part names, and whether the requests are the later ones."""
    difficulty = np.random.default_rng(0).normal(4, 2, 500)

    def run(trial):
        if trial.fit:
            return {"policy": str(tuned(trial.policy)), "seconds": 0}
        gain = lift({part.name for part in trial.policy.parts}, trial.low > 0)
        return {"ranks": np.ceil(np.exp(difficulty - gain)), "users": range(500), "seconds": 0}

    space = Space.of({"blend": list(blend), "operators": operators or {}}, "space")
    return drive(Search(space, 500, 0, False, REPLAY), run)


@pytest.mark.parametrize(("later_lift", "role"), [(1.5, "blend without views"), (0.5, "evidence")])
def test_under_replay_the_model_stays_only_if_its_lead_lasts(later_lift, role):
    def lift(names, is_later):
        if {"none", "cooccurrence"} <= names:
            return later_lift if is_later else 2
        return float("cooccurrence" in names)

    assert replayed(lift).choice.chosen.role == role


@pytest.mark.parametrize(("cost", "is_retired"), [(0, True), (0.3, False)])
def test_dormant_items_are_retired_unless_that_costs(cost, is_retired):
    rows = replayed(lambda names, _: ("cooccurrence" in names) - cost * ("retire" in names)).rows
    for role in "chosen", "evidence", "blend without views":
        assert (rows[role].policy.parts[-1].name == "retire") == is_retired
    assert rows["buy again"].policy == BASELINES["buy again"]


@pytest.mark.parametrize(("blend", "role"), [(["spectral"], "bestsellers"), (["crop"], "operator")])
def test_only_a_space_with_evidence_can_end_in_a_baseline(blend, role):
    def lift(names, _):
        return 2 * ("recent" in names) + ("crop" in names)

    search = replayed(lift, blend, operators={"crop": {}})
    assert search.choice.chosen.role == role and "bestsellers" in search.rows


def test_no_row_gives_the_model_a_negative_weight():
    def tuned(policy):
        return Policy(
            (*(replace(part, weight=-2.0) for part in policy.operators), *policy.evidence)
        )

    search = replayed(lambda names, _: {"none", "cooccurrence"} <= names, tuned=tuned)
    chosen = search.rows["chosen"]
    assert str(chosen.policy).startswith("none:weight=2+") and chosen.is_model_flipped


def test_a_harmful_policy_leaves_none():
    search = simulated(PAPER, 3000, 0, lambda part: -1.0 * (part.name != "none"))
    assert search.choice.chosen.policy == NONE


def test_per_operator_gives_each_the_same_budget():
    space = PAPER.model_copy(update={"trials": 4, "m": []})
    search = simulated(space, 24_000, 0, peak_at("crop", "ratio", 0.7), per_operator=True)
    tried = Counter(p.parts[0].name for p, r in search.board.items() if r.status == "complete")
    assert [tried[name] for name in space.operators] == [4] * 11
    assert list(search.rows)[-11:] == list(space.operators)


def test_optuna_finds_the_peak_and_repeats_itself():
    ranges = {"sigma": {"from": "0", "to": "0.95"}, "m": {"from": "2", "to": "20"}}
    space = Space.of({"method": "optuna", "trials": 24, "operators": {"tmask_r": ranges}}, "ranges")
    lift = peak_at("tmask_r", "sigma", 0.37)
    first, second = (simulated(space, 24_000, 1, lift, spread=0.05) for _ in range(2))
    assert dict(first.choice.winner.policy.parts[0].settings)["sigma"] == pytest.approx(
        0.37, abs=0.04
    )
    assert list(first.board) == list(second.board)


@pytest.mark.parametrize("seed", range(3))
def test_optuna_goes_on_where_the_best_settings_border_on_forbidden_ones(seed):
    ranges = {"low": {"from": "0", "to": "1"}, "high": {"from": "0", "to": "0.2"}}
    space = Space.of({"method": "optuna", "trials": 24, "operators": {"tnoise": ranges}}, "ranges")
    search = simulated(space, 24_000, seed, peak_at("tnoise", "low", 0.9), spread=0.05)
    assert sum(policy.parts[0].name == "tnoise" for policy in search.board) > 20  # some are equal


def failing(has_failed):
    def lift(part):
        if has_failed(part):
            raise RuntimeError("out of memory")
        return 0.5 * (part.name == "crop")

    return simulated(PAPER, 24_000, 0, lift)


def test_a_failed_setting_is_kept_and_cannot_win():
    search = failing(lambda part: str(part) == "mask:ratio=0.5,m=10")
    assert [found.error for found in search.board.values() if found.error] == ["out of memory"]
    assert search.choice.winner.policy.parts[0].name == "crop"


def test_there_is_no_decision_without_an_operator_or_a_setting_that_led():
    with pytest.raises(InputError, match=r"no decision, .* mask:.*out of memory"):
        failing(lambda part: part.name == "mask")
    calls = Counter()
    with pytest.raises(InputError, match=r"no decision, .* crop:"):
        failing(lambda part: calls.update([part]) or (part.name == "crop" and calls[part] > 1))


def test_a_model_that_can_list_no_target_leaves_the_decision_to_the_evidence():
    def run(trial):
        if trial.fit:
            return {"policy": str(trial.policy)} if trial.policy.evidence else {"error": "nothing"}
        ranks = np.full(500, 2 if trial.policy.evidence else limits.TOP + 1)
        return {"ranks": ranks, "users": range(len(ranks)), "seconds": 0}

    space = Space.of({"blend": ["crop", "trend"]}, "space")
    assert drive(Search(space, 500, 0, False, PLAIN), run).choice.chosen.role == "evidence"


@pytest.mark.parametrize(
    ("users", "settings", "parts"), [(140, 21, 7), (240, 33, 12), (1200, 109, 19)]
)
def test_the_search_grows_with_the_requests(users, settings, parts):
    space = Space.read("default").for_replay(DAY, 8 * DAY)
    search = simulated(space, users, 0, setup=REPLAY)
    assert sum(record.stage == "operators" for record in search.board.values()) == settings
    names = [part.name for part in search.rows["blend"].searched.evidence]
    assert len(names) == parts and {"recent", "repeat", "recent_cooccurrence"} <= set(names)
    assert Search(space, users // 2, 0, False, REPLAY).is_reduced == (users < 1000)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({}, "give `operators`, `blend` or both"),
        ({"operator": {}}, "operator: Extra inputs"),
        ({"operators": {"tmask_r": {"sigma": ["2"]}}}, "sigma must be"),
        ({"operators": {"tmask_r": {"sigma": []}}}, "no setting to try"),
        ({"operators": {"crop": {"ratio": {"from": "0", "to": ".5"}}}}, "needs `method: optuna`"),
        ({"operators": {"crop": {"ratio": ["0"] * 999, "m": ["1"] * 999}}}, "more than the limit"),
        ({"operators": {"trend": {}}}, "belongs under `blend`"),
        ({"blend": ["coocurrence"]}, "did you mean 'cooccurrence'"),
    ],
)
def test_a_wrong_space_names_its_cause(content, cause):
    with pytest.raises(InputError, match=f"space.yaml: .*{cause}"):
        Space.of(content, "space.yaml")


def test_an_operator_without_settings_is_tried_with_its_defaults(tmp_path):
    (tmp_path / "space.yaml").write_text("operators:\n  crop:\n")
    space = Space.of(read_yaml(str(tmp_path / "space.yaml")), "space")
    assert space.grid("crop") == [Policy.parse("crop")]
