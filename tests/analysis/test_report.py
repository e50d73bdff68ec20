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
