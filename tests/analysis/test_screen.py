"""What a sweep and an evaluation leave in the terminal."""

import copy
import shlex
import subprocess

from tests.analysis.test_wording import made_up
from tta4sr.report.roles import short_names
from tta4sr.report.templates import summarize
from tta4sr.workflows import console


def screen(metrics, capsys):
    capsys.readouterr()
    console.show_verdict(metrics, "runs/shop")
    return capsys.readouterr().out


def test_a_sweep_ends_in_one_screen(swept, capsys):
    metrics = copy.deepcopy(swept.metrics)
    metrics["notes"].append(sample := "The verdict is on a sample of 100 users.")
    metrics["summary"]["warnings"].append("Look out.")
    metrics["summary"]["commands"] = ["tta4sr serve --model models/shop --policy runs/shop"]
    printed, summary = screen(metrics, capsys), metrics["summary"]
    assert len(printed.splitlines()) <= 26 and max(map(len, printed.splitlines())) <= 100
    for text in summary["headline"], summary["gain"], summary["tta"], *summary["warnings"], sample:
        assert text in " ".join(printed.split())
    _, plain, chosen, *others = printed.split("\n\n")[1].splitlines()
    assert plain.startswith("the model as it is") and chosen.startswith("chosen: ")
    assert len(others) == 4 and "runs/shop/report.html" in printed


def test_a_chosen_baseline_goes_by_its_name(swept, capsys):
    metrics = swept.metrics | {"summary": swept.metrics["summary"] | {"choice": "buy again"}}
    assert "\nchosen: buy again " in screen(metrics, capsys)


def test_a_long_command_is_still_one_to_a_shell(swept, capsys):
    metrics = copy.deepcopy(swept.metrics)
    words = ["--model", "my --models/" + "m" * 60, "--policy", "it's $HOME/" + "p" * 60]
    metrics["summary"]["commands"] = [shlex.join(["printf", "%s\n", *words])]
    printed = screen(metrics, capsys)
    command = printed[printed.index("  printf") : printed.index("The rest is in")]
    assert max(map(len, command.splitlines())) <= 100
    assert subprocess.check_output(["bash", "-c", command], text=True).splitlines() == words


def test_an_evaluation_of_blends_fits_and_repeats_no_metric(swept, capsys):
    metrics = copy.deepcopy(swept.metrics)
    for row in metrics["policies"]:
        del row["roles"]
    for targets, has_recall in (1, False), (2, True):
        metrics["counts"]["targets"] = targets * metrics["counts"]["requests"]
        console.show_results(metrics)
        printed = capsys.readouterr().out
        assert max(map(len, printed.splitlines())) <= 100 and ("R@20" in printed) == has_recall
        assert all(f"{row['mrr']:.4f}" in printed for row in metrics["policies"])


def test_long_names_lose_as_little_as_will_do_and_stay_distinct():
    blend = "none+recent:half_life=7d,weight=1e+16+trend:weight="
    texts = [
        "lab.operators.thin_out:ratio=0.3,m=10",
        blend + "2",
        blend + "3",
        "+".join(["crop"] * 9),
    ]
    assert short_names([{"policy": text} for text in texts]) == [
        "thin_out:ratio=0.3,m=10",
        "none+recent+trend #2",
        "none+recent+trend #3",
        "crop+crop+crop+crop+cro... (9 parts)",
    ]


def test_a_headline_that_credits_the_model_says_why_the_policy_has_none():
    summaries = [summarize(made_up(seed), [], [], []) for seed in range(300)]
    headlines = [one["headline"] for one in summaries if "never calls the model" in one["policy"]]
    crediting = [text for text in headlines if "gains +" in text]
    assert crediting and all("leaves the model out" in text for text in crediting)
