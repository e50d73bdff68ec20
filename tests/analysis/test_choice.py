import numpy as np
import pytest

from tta4sr.policy.text import Policy
from tta4sr.report.choice import Choice, Finalist
from tta4sr.report.roles import FINALIST_ROLES

TEXTS = ["none", "recent", "repeat", "trend", "cosine", "crop:m=3", "crop", "none+crop"]
TEXTS += ["none+trend", "crop+trend"]
POLICIES = dict(zip(FINALIST_ROLES[: len(TEXTS)], map(Policy.parse, TEXTS), strict=True))


def choice(scores, noise=0.01):
    """`scores` has each role's mean N@10, or a pair of them for the two halves."""
    wobble, finalists = np.tile([noise, -noise], 200), {}
    for role, score in ({"none": 0.5} | scores).items():
        halves = (mean + wobble * (role != "none") for mean in np.broadcast_to(score, 2))
        finalists[role] = Finalist(role, POLICIES[role], *halves)
    return Choice(finalists)


def chosen(scores, noise=0.01):
    return choice(scores, noise).chosen.role


@pytest.mark.parametrize(
    ("scores", "role"),
    [
        ({"evidence": 0.795, "blend without views": 0.799, "blend": 0.8}, "evidence"),
        ({"evidence": 0.79, "blend without views": 0.793, "blend": 0.8}, "blend without views"),
        ({"evidence": 0.79, "blend without views": 0.79, "blend": 0.8}, "blend"),
        ({"bestsellers": 0.795, "evidence": 0.8}, "bestsellers"),
        ({"fewer views": 0.795, "operator": 0.8}, "fewer views"),
        ({"views": 0.504}, "none"),  # a sure gain, but not of 1%
        ({"evidence": (0.8, 0.7), "blend": (0.8, 0.8)}, "blend"),
    ],
)
def test_the_least_to_run_wins_within_one_percent(scores, role):
    assert chosen(scores) == role


def test_a_lead_needs_no_interval_of_its_own_to_be_served():
    assert chosen({"evidence": 0.7, "blend": 0.71}, noise=0.3) == "blend"


def test_the_held_back_half_cannot_pick_a_winner_by_itself():
    assert chosen({"views": (0.6, 0.5), "evidence": (0.55, 0.7)}) == "none"


@pytest.mark.parametrize("baseline", ["bestsellers", "buy again"])
def test_a_baseline_is_shipped_though_overfitted_blends_led_the_search(baseline):
    assert chosen({baseline: (0.55, 0.6), "evidence": (0.9, 0.5), "blend": (1, 0.4)}) == baseline


def test_a_gain_that_is_left_open_asks_for_the_requests_that_would_confirm_it():
    needed = choice({"evidence": 0.56}, noise=0.8).requests_needed
    assert needed == pytest.approx((3.2 * 0.8 / 0.06) ** 2, rel=0.05)
    assert choice({"evidence": 0.56}).requests_needed is None
