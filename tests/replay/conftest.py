from types import SimpleNamespace

import pytest

import tta4sr
from tests.replay import market


@pytest.fixture(scope="session")
def moving(tmp_path_factory):
    """A moving log, its replay dataset, a frozen model and a retrained one."""
    folder, events = tmp_path_factory.mktemp("moving"), market.events()
    dataset = market.prepared(events, folder / "data")
    return SimpleNamespace(
        events=events,
        log=folder / "data.csv",
        dataset=dataset,
        model=market.trained(dataset, folder / "model"),
        retrained=market.trained(dataset, folder / "retrained", through="validation"),
    )


@pytest.fixture(scope="session")
def swept(moving, tmp_path_factory):
    run = tmp_path_factory.mktemp("swept") / "run"
    given = {"dataset": moving.dataset, "model": moving.model, "retrained": moving.retrained}
    metrics = tta4sr.sweep(**given, space="quick", seeds=1, out=run, actors=0)
    return SimpleNamespace(run=run, metrics=metrics)
