"""The verdict's template, on made-up results. No type checker reads it, so every line must run."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.commands.helpers import ROOT
from tta4sr.core.sequences import CONTEXT
from tta4sr.data.protocol import Protocol
from tta4sr.evaluation.metrics import Gain
from tta4sr.policy.rules import CandidateRules
from tta4sr.policy.text import NONE, Policy
from tta4sr.report.choice import Choice, Finalist
from tta4sr.report.roles import FINALIST_ROLES
from tta4sr.report.templates import summarize
from tta4sr.report.verdict import FasterRefresh, NightlyLists, Retraining, Verdict

TEXTS = {
    "bestsellers": "recent",
    "buy again": "repeat+recent+retire",
    "evidence": "trend+cooccurrence+transitions+popularity:weight=-1",
    "priors": "none+cosine",
    "fewer views": "crop:m=3",
    "operator": "singles",
    "views": "none+crop+cosine",
    "blend without views": "none+popularity:weight=-1+trend+retire",
    "blend": "crop+mask+trend",
    "kept current": "adapt",
    "kept current with views": "adapt+crop:adapt=all",
    "kept current with evidence": "adapt+trend+recent",
    "time views": "session",
    "with kinds": "trend+repeat:kind=buy",
    "with times": "none+repeat:kind=buy,fade=1h",
    "paper": "crop",
    "control": "none+popularity",
}
POLICIES = {role: Policy.parse(text) for role, text in TEXTS.items()}


def made_up(seed):
    """A verdict in which anything may have been tried, and may have won."""
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    def scores():
        return random.normal(pick(0.2, 0.2, 0.3, 0.301, 0.1), noise, requests)

    requests, noise, split = pick(100, 600), pick(0.01, 0.3), pick("last", "time", "replay", None)
    share = pick(0.3, 0.6)  # among few rivals, the dearest policies win too
    roles = {"none": NONE} | {role: p for role, p in POLICIES.items() if random.random() < share}
    if "blend" in roles and "blend without views" in roles:
        roles["blend"] = roles[pick("blend", "blend", "blend without views")]
    if any(policy.scopes for policy in roles.values()):
        roles |= {"kept current": POLICIES["kept current"]}
    finalists = {
        role: Finalist(role, roles[role], scores(), scores(), role != "buy again" or pick(0, 1))
        for role in FINALIST_ROLES
        if role in roles
    }
    choice = Choice(finalists, np.arange(requests), Protocol(split == "replay"))
    values = {policy: scores() for policy in roles.values()}

    def gain(policy, over, metric=None):
        return Gain.paired(values[policy], values[over])

    roles["chosen"] = choice.chosen.policy
    roles["without times"] = choice.chosen_without(CONTEXT).policy
    if gain(roles["chosen"], NONE).high < 0:
        roles |= {"rejected": roles["chosen"], "chosen": NONE}
    counts = {"users": requests, "requests": requests, "targets": pick(1, 2) * requests}
    counts |= {"unknown_targets": pick(0, requests), "too_new_targets": pick(0, requests)}
    latencies, chosen = dict.fromkeys(values, 0.001), str(roles["chosen"])
    test = SimpleNamespace(
        gain=gain, counts=counts, latencies=latencies, device=pick("cpu", "cuda")
    )
    dataset = {
        "period": split and {"first": 0, "last": 10**18},
        "cutoffs": {"validation": 10**16, "test": 10**17} if split in ("time", "replay") else None,
        "dropped": pick({}, {"repeat": 5}),
        "input": {"rows": 100},
        "kinds": pick([], [{"name": "buy", "use": "target"}, {"name": "view", "use": "history"}]),
    }
    breakdown = {
        "coverage": {"none": 0.5, chosen: pick(0.3, 0.45)},
        "dormant": split and {"after": "60d", "slots": {"none": 0.4, chosen: pick(0.01, 0.03)}},
    }
    found = dict.fromkeys(["repeats_found", "first_times_found", "seen_slots"], 0.25)
    repeats = {
        "repeats": 50,
        "first_times": pick(0, 50),
        "policies": {"none": found, chosen: found},
    }
    breakdown["repeats"] = pick(None, repeats)
    other = Gain.paired(scores(), values[roles["chosen"]])
    return Verdict(
        choice,
        test,
        roles,
        pick([], ["views", "blend"]),
        dataset,
        pick(CandidateRules(), CandidateRules(True, ("a", "b"), ("c",))),
        pick("1d", "never") if split == "replay" else None,
        breakdown,
        NightlyLists(pick("none", "chosen", "buy again"), other) if split == "replay" else None,
        pick(None, Retraining("2024-01-06", 0.25, other, other)),
        pick(None, FasterRefresh("1h", other)) if split == "replay" else None,
        pick(False, True),
    )


def test_every_phrase_of_the_template_is_used_in_whole_sentences():
    paragraphs = []
    for seed in range(600):
        summary = summarize(made_up(seed), [], [], [])
        paragraphs += [*summary["warnings"], *summary["findings"]]
        paragraphs += [v for key, v in summary.items() if isinstance(v, str) and key != "choice"]
    for text in paragraphs:
        assert text.endswith(".") and not re.search(r" [.,:)]|\.\.|\bNone\b|Role\.| - ", text)

    template = (ROOT / "tta4sr/report/page/verdict.txt").read_text()
    phrases = re.split(r"\{[{%#].*?[}%#]\}|\n(?: *- )?", template, flags=re.DOTALL)
    said = "\n".join(set(paragraphs))
    assert not [phrase for phrase in phrases if phrase.strip() not in said]


def choosing(role):
    verdicts = (made_up(seed) for seed in range(1000))
    return next(one for one in verdicts if one.role == role and one.refresh_every)


def test_the_answer_on_tta_counts_views_of_the_working_copy():
    verdicts = [made_up(seed) for seed in range(600)]
    helped = [one for one in verdicts if "kept current with views" in one.roles]
    helped = [one for one in helped if one.credits_views("kept current with views")]
    answers = {summarize(one, [], [], [])["tta"].split()[0].rstrip(".,:") for one in helped}
    assert "Only" in answers and answers <= {"Yes", "Perhaps", "Only"}


def test_the_words_follow_the_weights_signs():
    words = summarize(choosing("blend without views"), [], [], [])["policy"]
    assert "favours what is rising. It marks down what is popular. It retires" in words


@pytest.mark.parametrize(("coverage", "slots", "count"), [(0.45, 0.01, 0), (0.3, 0.03, 2)])
def test_a_replay_warns_only_of_what_is_wrong(coverage, slots, count):
    verdict = choosing("bestsellers")
    breakdown = {"coverage": {"none": 0.5, str(verdict.chosen): coverage}, "repeats": None}
    breakdown["dormant"] = {"after": "60d", "slots": {"none": 0.4, str(verdict.chosen): slots}}
    verdict = replace(verdict, breakdown=breakdown, dataset=verdict.dataset | {"dropped": {}})
    assert len(summarize(verdict, [], [], [])["warnings"]) == count
