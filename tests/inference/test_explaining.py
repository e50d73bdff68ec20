"""`explain`, against policies of one part and histories that really lack an item."""

import json
import shutil

import pytest

from tests.released.make_replay import HISTORIES
from tests.server.support import BLEND, EVIDENCE, FILES, MODEL
from tta4sr import InputError, Recommender

CASES = [*HISTORIES[:6], [], ["?"], ["i3", "?", "i8", "i3"]]
POLICIES = [EVIDENCE, BLEND, FILES / "answers", "none", "tmask_r+none:weight=-0.5+none:weight=-0.5"]


@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: str(policy)[-20:])
def test_the_shares_sum_to_the_unchanged_scores(policy):
    recommender = Recommender.load(MODEL, policy)
    lists = {"exclude": [["i5"]] * len(CASES)}
    explained = recommender.recommend(CASES, explain=True, **lists)
    for result, plain in zip(explained, recommender.recommend(CASES, **lists), strict=True):
        assert vars(plain).items() < vars(result).items()
        sums = [sum(one.parts.values()) for one in result.explanations]
        assert len(sums) == 10 and sums == pytest.approx(result.scores, rel=1e-5, abs=1e-4)


def test_each_share_is_what_that_part_scores_alone(tmp_path):
    history, stored = HISTORIES[4], json.loads((BLEND / "policy.json").read_text())
    (result,) = Recommender.load(MODEL, BLEND).recommend([history], 3, explain=True)
    assert "+".join(result.explanations[0].parts) == stored["policy"]
    shutil.copy(BLEND / "evidence.parquet", tmp_path)
    for part in result.explanations[0].parts:
        # With some evidence, so that the candidates stay the same.
        policy = {"policy": f"{part}+spectral:weight=0", "nightly": None}
        (tmp_path / "policy.json").write_text(json.dumps(stored | policy))
        (alone,) = Recommender.load(MODEL, tmp_path).recommend([history], allow=[result.items])
        scores = dict(zip(alone.items, alone.scores, strict=True))
        shares = [one.parts[part] for one in result.explanations]
        assert shares == pytest.approx([scores[item] for item in result.items], abs=1e-5)


@pytest.mark.parametrize("policy", [BLEND, "none"], ids=["blend", "none"])
def test_the_item_named_is_the_one_without_which_the_score_falls_most(policy):
    recommender, history = Recommender.load(MODEL, policy), ["i3", "?", "i8", "i20", "i3", "i31"]
    (result,) = recommender.recommend([history], 20, explain=True)
    for item, why in zip(result.items, result.explanations, strict=True):
        without = {
            gone: recommender.recommend([[x for x in history if x != gone]], allow=[[item]])[0]
            for gone in [None, *history]
        }
        assert why.because_of == min(without, key=lambda gone: without[gone].scores)
    assert len({why.because_of for why in result.explanations}) > 1


def test_lists_that_owe_nothing_to_a_history_say_so():
    (lone, cold), (popular,) = (
        Recommender.load(MODEL, policy).recommend(histories, 1, explain=True)
        for policy, histories in (
            ("none", [["i3"], ["?"]]),
            (BLEND.parent / "bestsellers", [["i3"]]),
        )
    )
    assert lone.explanations[0].because_of == "i3"
    assert vars(cold.explanations[0]) == {"parts": {"fallback": cold.scores[0]}, "because_of": None}
    assert popular.explanations[0].because_of is None


def test_no_candidates_and_a_flag_that_is_none():
    recommender = Recommender.load(MODEL, BLEND)
    assert recommender.recommend([["i3"]], allow=[[]], explain=True)[0].explanations == []
    with pytest.raises(InputError, match="explain must be True or False"):
        recommender.recommend([["i3"]], explain=[False])
