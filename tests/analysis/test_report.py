"""The report, as text and in a real browser."""

import copy
import os
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tta4sr.report.templates import render

MEASURE = """() => {
  const all = selector => [...document.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect();
  const shownSize = text => parseFloat(getComputedStyle(text).fontSize)
    * box(text.ownerSVGElement).width / text.ownerSVGElement.viewBox.baseVal.width;
  return {
    overflow: document.documentElement.scrollWidth - innerWidth,
    policyColumn: Math.min(...all("td:first-child").map(cell => box(cell).width)),
    chartText: Math.min(...all("svg text").map(shownSize)),
    cutText: all("svg text").some(text => box(text).right > box(text.ownerSVGElement).right + 1),
    hiddenGains: all("#results .gain").filter(cell => !box(cell).width).length,
    clipped: (table => table.scrollWidth - table.clientWidth)(document.querySelector(".scroll")),
    verdictEnd: box(document.querySelector(".verdict")).bottom,
    firstScreenEnd: box(document.querySelector("header")).bottom,
  };
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := os.environ.get("TTA4SR_CHROMIUM") or shutil.which("chromium")):
        pytest.skip("needs chromium on PATH, or its path in TTA4SR_CHROMIUM")
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture(scope="module")
def awkward(swept):
    """With names that are long, and that look like markup."""
    metrics = copy.deepcopy(swept.metrics)
    metrics["model"]["name"] = "<script>a</script>"
    metrics["summary"]["warnings"] = ["`<img src=x>` failed"]
    item = {"item_id": "<img src=x>" + "9" * 80, "title": "<script>$\\b$" + "long" * 40}
    metrics["breakdown"]["most_shown"][0] |= item
    metrics["breakdown"]["examples"][0]["after"][0] |= item
    return render(metrics)


def test_it_stands_alone_and_keeps_users_text_as_text(awkward):
    assert "<script" not in awkward and "<img" not in awkward and "&lt;img src=x&gt;" in awkward
    assert not re.search(r'(href|src)="[^#]', awkward)


@pytest.mark.parametrize("width", [360, 460, 780, 1280])  # MLflow's pane is one of the middle two
def test_it_reads_at_any_width(browser, awkward, width):
    page = browser.new_page(viewport={"width": width, "height": 720})
    page.set_content(awkward)
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    found = page.evaluate(MEASURE)
    assert found["overflow"] <= 0 and found["policyColumn"] >= 110 and found["chartText"] >= 11
    assert found["firstScreenEnd" if width > 1000 else "verdictEnd"] <= 720
    assert not found["cutText"] and not found["hiddenGains"]
    assert width < 1000 or not found["clipped"]


def test_every_sentence_of_the_verdict_sets_commands_as_code(swept):
    metrics = copy.deepcopy(swept.metrics)
    paragraphs = ["headline", "gain", "policy", "tta", "judged", "latency", "current", "nightly"]
    metrics["summary"] |= dict.fromkeys(paragraphs, "Run `this`.")
    metrics["summary"] |= {"warnings": ["Run `this`."], "findings": ["Run `this`."]}
    page = render(metrics)
    assert page.count("<code>this</code>") == 10 and "`" not in page


def test_each_chart_says_what_it_found(swept):
    metrics = copy.deepcopy(swept.metrics)
    metrics["breakdown"]["target_popularity"] = [
        {"from": start, "to": start + 9, "users": users}
        | {"gain": {"value": gain, "low": gain - 0.01, "high": gain + 0.01, "baseline": 0.1}}
        for start, users, gain in [(0, 50, -0.02), (10, 30, -0.03), (20, 20, 0.2)]
    ]
    page = render(metrics)
    assert page.count("<svg") == page.count(".</figcaption>") > 4
    assert "falls for targets with 0-19 training events (80% of requests), and rises for" in page


def test_each_example_shows_the_change_that_it_claims(swept):
    examples = swept.metrics["breakdown"]["examples"]
    assert sum(example["share"] for example in examples) == pytest.approx(1)
    for example in examples:
        before, after = (
            sum(item["is_target"] / np.log2(rank) for rank, item in enumerate(example[side], 2))
            for side in ("before", "after")
        )
        assert (
            np.sign(after - before) == {"better": 1, "the same": 0, "worse": -1}[example["change"]]
        )
