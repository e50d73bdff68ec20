import os
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

os.environ["OMP_NUM_THREADS"] = "1"  # the tensors are tiny, and Ray shares the cores
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  # or workers starve on a busy machine
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests on the shared cluster stay in one process. The others run beside them."""
    for item in items:
        if "ray_head" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("ray"))


@pytest.fixture(scope="session")
def mirror():
    folder = os.environ.get("TTA4SR_MIRROR")
    if not folder:
        pytest.skip("needs the public data: set TTA4SR_MIRROR to the folder that holds it")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def tracking_uri(tmp_path_factory):
    """One real MLflow store for every test, and nothing of the developer's own set-up."""
    folder = tmp_path_factory.mktemp("shared")
    uri = f"sqlite:///{folder / 'mlflow.db'}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("TTA4SR_CACHE", str(folder / "cache"))
        patch.setenv("TTA4SR_HOME", str(folder / "home"))
        patch.delenv("RAY_ADDRESS", raising=False)
        if os.environ.get("TTA4SR_MIRROR"):
            patch.setenv("TTA4SR_MIRROR", str(Path(os.environ["TTA4SR_MIRROR"]).resolve()))
        patch.chdir(folder)
        yield uri


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="session")
def head_folder(tmp_path_factory):
    """Stands in for the checkout, in which a bare `ray job submit pipelines/...` looks."""
    folder = tmp_path_factory.mktemp("head")
    (folder / "pipelines").symlink_to(Path(__file__).parents[1] / "pipelines")
    return folder


@pytest.fixture(scope="session")
def ray_head(tracking_uri, head_folder):
    """One two-CPU cluster on loopback for every test. Gives the address for `ray job submit`."""
    from ray.cluster_utils import Cluster

    from tta4sr.cluster import local

    port = free_port()
    others = local.descendants()
    with local.loopback_settings(), local.private_home() as home, ExitStack() as stop:
        with local.environment({"HOME": home}), pytest.MonkeyPatch.context() as patch:
            patch.chdir(head_folder)
            patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
            head = {"num_cpus": 2, "num_gpus": 0, "object_store_memory": 200_000_000}
            head |= {"include_dashboard": True, "dashboard_port": port}
            cluster = Cluster(initialize_head=True, head_node_args=head, shutdown_at_exit=False)
        stop.callback(cluster.shutdown)
        node = local.descendants() - others
        try:
            with local.environment({"RAY_ADDRESS": cluster.address}):
                yield f"http://127.0.0.1:{port}"
        finally:
            local.end_node(node, stop)


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A small synthetic log, its dataset and a briefly trained model, made without Ray."""
    from tta4sr import prepare
    from tta4sr.commands.synthetic import write_log
    from tta4sr.training import worker
    from tta4sr.training.job import Job
    from tta4sr.training.recipe import Recipe

    folder = tmp_path_factory.mktemp("shop")
    log, dataset, model = (str(folder / name) for name in ("shop.csv", "shop", "model"))
    write_log(log, users=2100, aisles=8)  # two shards
    prepare(log, out=dataset)
    recipe = Recipe(sizes={"width": 16, "depth": 1}, epochs=2, batch_size=128)
    worker.run(Job(dataset, recipe, str(folder / "work"), model))
    return SimpleNamespace(log=log, dataset=dataset, model=model)
