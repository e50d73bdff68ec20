import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from types import SimpleNamespace

import psutil
import pytest
import requests
from hypothesis import settings

from tta4sr.core import environment

os.environ["OMP_NUM_THREADS"] = "1"  # the tensors are tiny, and Ray shares the cores
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  # or workers starve on a busy machine
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a cluster or a sweep stay in one process. The others run beside them."""
    for item in items:
        if "ray_head" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("ray"))
        elif "swept" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("swept"))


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
        for name in "RAY_ADDRESS", "TTA4SR_GPUS", "TTA4SR_CPUS", "TTA4SR_WAIT":
            patch.delenv(name, raising=False)
        if os.environ.get("TTA4SR_MIRROR"):
            patch.setenv("TTA4SR_MIRROR", str(Path(os.environ["TTA4SR_MIRROR"]).resolve()))
        patch.chdir(folder)
        yield uri


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=180):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


@contextmanager
def serving(command, url, **options):
    """Run a server until the block ends, which begins when `url` answers."""
    server = psutil.Popen(command, stdout=subprocess.DEVNULL, **options)

    def answers():
        assert server.poll() is None, f"{command} ended"
        with suppress(requests.ConnectionError):
            return requests.get(url, timeout=120).ok

    try:
        wait_until(answers)
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*server.children(recursive=True), server]:
                process.kill()
        server.wait()


@pytest.fixture(scope="session", autouse=True)
def s3_port():
    """Every process of every test takes this loopback port for S3, and never looks for AWS."""
    with socket.socket() as reserved, pytest.MonkeyPatch.context() as patch:
        reserved.bind(("127.0.0.1", 0))
        for name in [name for name in os.environ if name.startswith(("AWS_", "MLFLOW_S3_"))]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{reserved.getsockname()[1]}",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            patch.setenv(name, value)
        yield reserved


@pytest.fixture(scope="session")
def s3(s3_port):
    """A client of a moto server, for looking at objects otherwise than the product does."""
    import boto3

    port = s3_port.getsockname()[1]
    s3_port.close()
    command = [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"]
    with serving(command, f"http://127.0.0.1:{port}/moto-api/", stderr=subprocess.DEVNULL):
        yield boto3.client("s3")


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex
    s3.create_bucket(Bucket=name)
    return f"s3://{name}"


@contextmanager
def local_cluster(**head):
    """A Ray on loopback that commands join. Nodes added to it end with it."""
    from ray.cluster_utils import Cluster

    from tta4sr.execution.on_ray import loopback

    head = {"num_gpus": 0, "object_store_memory": 200_000_000, "include_dashboard": False} | head
    head["dashboard_agent_listen_port"] = free_port()  # clusters run side by side
    started = []

    def start():
        # Cluster notes its address in Ray's default folder, which a new machine lacks.
        Path(os.getenv("RAY_TMPDIR", gettempdir()), "ray").mkdir(exist_ok=True)
        started.append(Cluster(initialize_head=True, head_node_args=head, shutdown_at_exit=False))

    def stop():
        for cluster in started:
            added = [p.pid for node in cluster.worker_nodes for _, p in node.live_processes()]
            workers = [child for pid in added for child in psutil.Process(pid).children(True)]
            cluster.shutdown()
            for worker in workers:
                with suppress(psutil.Error):
                    worker.kill()

    with loopback.running(start, stop), environment.overridden({"RAY_ADDRESS": started[0].address}):
        yield started[0]


@pytest.fixture(scope="session")
def head_folder(tmp_path_factory):
    """Stands in for the checkout, in which a bare `ray job submit pipelines/...` looks."""
    folder = tmp_path_factory.mktemp("head")
    (folder / "pipelines").symlink_to(Path(__file__).parents[1] / "pipelines")
    return folder


@pytest.fixture(scope="session")
def ray_head(tracking_uri, s3_port, head_folder):
    """One two-CPU cluster on loopback for every test. Gives the address for `ray job submit`."""
    port = free_port()
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(head_folder)
            patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
            folder = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
            head = {"include_dashboard": True, "dashboard_port": port, "temp_dir": folder}
            cluster = stack.enter_context(local_cluster(num_cpus=2, **head))
        # As `ray start` does. Without it, a submitted job joins the newest Ray on the machine.
        Path(folder, "ray_current_cluster").write_text(cluster.address)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A small synthetic log, its dataset and a briefly trained model, made without Ray."""
    from tests.commands.helpers import write_log
    from tta4sr import prepare
    from tta4sr.training import worker
    from tta4sr.training.job import Recipe, TrainingJob

    folder = tmp_path_factory.mktemp("shop")
    log, dataset, model = (str(folder / name) for name in ("shop.csv", "shop", "model"))
    write_log(log, users=2100, aisles=8)  # two shards
    prepare(log, out=dataset, split="last")
    recipe = Recipe(sizes={"width": 16, "depth": 1}, epochs=2, batch_size=128)
    worker.run(TrainingJob(dataset, recipe, str(folder / "work"), model))
    return SimpleNamespace(log=log, dataset=dataset, model=model)


@pytest.fixture(scope="session")
def moving(tmp_path_factory):
    """A moving log, its replay dataset, a frozen model and a retrained one."""
    from tests.replay import market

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
    """A replay sweep of that log."""
    from tta4sr import sweep

    run = tmp_path_factory.mktemp("swept") / "run"
    given = {"dataset": moving.dataset, "model": moving.model, "retrained": moving.retrained}
    metrics = sweep(**given, space="quick", seeds=1, out=run, actors=0)
    return SimpleNamespace(run=run, metrics=metrics)
