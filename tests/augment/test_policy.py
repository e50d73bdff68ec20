from pathlib import Path

import pytest

from tests import toy
from tta4sr import InputError, Views, operator
from tta4sr.parts.registry import OPERATORS, REGISTRY
from tta4sr.policy.text import Policy


@operator
def latest(batch, start=-2, mode="keep-last"):
    return Views(batch.items[..., start:])


@operator
def clashing(batch, weight=0.5):
    return Views(batch.items)


@pytest.mark.parametrize(
    "text",
    [
        "none",
        "tmask_r:sigma=0.5,m=10",
        "tnoise:low=0.5,high=1,m=7,m_hidden=5",
        "tnoise:low=1e-05,high=1,m=0,m_hidden=5",
        "mask:ratio=0.3,m=10,average=probabilities",
        "none:weight=0.25+crop:ratio=0.7,m=4,weight=0.75",
        f"{__name__}.latest:start=-3,mode=keep-last",
    ],
)
def test_text_round_trips(text):
    assert str(Policy.parse(text)) == text


@pytest.mark.parametrize("name", REGISTRY)
def test_defaults_are_spelled_out_and_round_trip(name):
    policy = Policy.parse(name)
    assert Policy.parse(str(policy)) == policy
    assert all(f"{key}=" in str(policy) for key in REGISTRY[name].parameters)


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_is_marked_random_if_the_seed_changes_its_views(name):
    policy, history = Policy.parse(name), [list(range(20))]
    first, second = (toy.views(name, history, seed=seed) for seed in (0, 1))
    assert policy.is_random == (first != second or name == "tnoise")  # whose items stay


def test_a_users_own_operator_counts_as_random_tta():
    (part,) = Policy.parse(f"{__name__}.latest").parts
    assert part.is_random and part.augments and part.words == f"the views of {__name__}.latest"


def test_spelling_does_not_matter():
    loose = Policy.parse(" tnoise: m_hidden = 5, high=1e+0 + none")
    assert str(loose) == "tnoise:low=0.5,high=1,m=7,m_hidden=5+none"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tmaskr", "did you mean 'tmask_r'"),
        ("", "unknown operator"),
        ("tmask_r:sigma=1", "sigma must be a number from 0"),
        ("tmask_r:sigma=nan", "sigma must be"),
        ("tmask_r:ratio=0.5", "unknown tmask_r parameter 'ratio'"),
        ("tmask_r:m=2.5", "m must be a whole number"),
        ("tmask_r:m=1000000", "from 1 to 256"),
        ("tmask_r:m=2,m=3", "'m' is given twice"),
        ("tmask_r:0.5", "expected name=value"),
        ("tnoise:low=2", "low must not exceed high"),
        ("tnoise:m=0,m_hidden=0", "must not both be 0"),
        ("os.getcwd", "not marked with @tta4sr.operator"),
        (f"{__name__}.clashing", "rename weight"),
        ("no.such.module", "cannot import"),
    ],
)
def test_a_mistake_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        Policy.parse(text)


def test_the_documented_operator(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "policies.md").read_text()
    (tmp_path / "my_operators.py").write_text(page.split("```python")[1].split("```")[0])
    monkeypatch.syspath_prepend(tmp_path)
    (views,) = toy.views("my_operators.thin_out:ratio=0.9", [list(range(10))])
    assert all(view[-1] == 9 and len(view) <= 2 for view in views) and len(views) == 10
