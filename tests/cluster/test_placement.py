"""A head without CPUs under Ray's own autoscaler, which starts local nodes with logical GPUs."""

import json
from unittest import mock

import pytest
import ray
import torch
from ray.autoscaler._private.fake_multi_node import node_provider

from tests.cluster.witness import Job, Task
from tests.conftest import free_port, local_cluster
from tta4sr import InputError, storage
from tta4sr.core import environment
from tta4sr.evaluation.shards import plan_shards
from tta4sr.execution.executor import executor_for
from tta4sr.execution.on_ray import connection, placement
from tta4sr.execution.on_ray.placement import Placement, place
from tta4sr.policy.text import NONE

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("autoscaler")]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("autoscaler"), free_port()
    gpu_node = {"CPU": 4, "GPU": 2, "object_store_memory": 100_000_000}
    config = {
        "cluster_name": "test",
        "max_workers": 1,
        "idle_timeout_minutes": 10,
        "provider": {
            "type": "external",
            "module": f"{node_provider.__name__}.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": gpu_node, "node_config": {}, "min_workers": 0, "max_workers": 1},
        },
        "head_node_type": "ray.head.default",
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    for stage in (
        "initialization",
        "setup",
        "head_setup",
        "worker_setup",
        "head_start_ray",
        "worker_start_ray",
    ):
        config[f"{stage}_commands"] = []
    (folder / "config.yaml").write_text(json.dumps(config))
    settings = {
        "RAY_enable_autoscaler_v2": "1",
        "RAY_FAKE_CLUSTER": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_CLOUD_INSTANCE_ID": node_provider.FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": node_provider.FAKE_HEAD_NODE_ID,
    }
    head = {"num_cpus": 0, "gcs_server_port": port, "autoscaling_config": f"{folder}/config.yaml"}
    with (
        mock.patch.object(placement, "_SECONDS_FOR_A_NEW_NODE", 120),
        environment.overridden(settings),
        local_cluster(**head),
        connection.connected(str(folder)),
    ):
        yield


@pytest.fixture(scope="module")
def scaled(cluster):
    """What a job that asks for two GPUs gets, when it finds no node with any."""
    assert not ray.cluster_resources().keys() & {"CPU", "GPU"}
    with environment.overridden({"TTA4SR_GPUS": "2"}):
        return place()


@pytest.fixture
def usable(monkeypatch):
    monkeypatch.setattr(placement, "any_gpu_works", lambda _: True)


def test_the_gpu_group_grows_from_zero(scaled):
    assert scaled == Placement(2, 1, 1, needs_cuda=True)
    assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}


def test_more_than_the_group_can_hold_is_refused(scaled, monkeypatch):
    monkeypatch.setenv("TTA4SR_GPUS", "3")
    with pytest.raises(InputError, match=r"needs 3 GPU.* has 2, and cannot grow.*maxReplicas"):
        place()


@pytest.mark.parametrize(
    ("settings", "count", "most", "expected"),
    [
        ({}, None, None, Placement(2, 1, 1)),
        ({}, None, 1, Placement(1, 1, 1)),
        ({}, 5, None, Placement(5, 0.33, 0.33)),
        ({"TTA4SR_GPUS": "1"}, 2, None, Placement(2, 0.5, 0.5, True)),
        ({"TTA4SR_GPUS": "8"}, 1, None, Placement(1, 1, 1, True)),
        ({"TTA4SR_GPUS": "0"}, None, None, Placement(4, 1, 0)),
        ({"TTA4SR_GPUS": "0"}, 2, None, Placement(2, 2, 0)),
        ({"TTA4SR_GPUS": "0", "TTA4SR_CPUS": "3"}, 1, None, Placement(1, 3, 0)),
    ],
)
def test_shares(scaled, usable, settings, count, most, expected):
    with environment.overridden(settings):
        assert place(count, most) == expected


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that finds no GPU")
def test_gpus_that_were_asked_for_never_fall_back_to_the_cpu(scaled):
    with pytest.raises(InputError, match="cannot use its GPU; install a CUDA build"):
        scaled.device()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that finds no GPU")
def test_gpus_that_torch_cannot_use_give_way_to_a_worker_per_cpu(scaled, caplog):
    placement.any_gpu_works.cache_clear()
    assert place() == Placement(4, 1, 0) and executor_for(None).gpu_workers() == 0
    assert caplog.text.count("using CPUs: Ray counts a GPU, but torch") == 1


def test_each_gpu_gets_an_actor_and_work_from_a_small_dataset(scaled, usable, tmp_path):
    executor, job = executor_for(None), Job(str(tmp_path / "seen"))
    shards = plan_shards(100, [NONE], 10, 100, gpu_workers=executor.gpu_workers())
    list(executor.run_shards(job, shards, str(tmp_path), len(shards)))
    seen = [storage.read_json(file) for file in storage.list_files(job.folder, ".json")]
    assert sorted(int(gpu) for actor in seen for gpu in actor["gpus"]) == [0, 1]
    assert [actor["resources"] for actor in seen] == [{"CPU": 1, "GPU": 1}] * 2


def test_only_a_task_that_runs_the_model_gets_a_gpu(scaled, usable, tmp_path):
    tasks = [Task(str(tmp_path / str(runs_model)), runs_model) for runs_model in (True, False)]
    executor_for(None).run_tasks(tasks, str(tmp_path))
    seen = [storage.read_json(*storage.list_files(task.folder, ".json")) for task in tasks]
    assert [task["resources"] for task in seen] == [{"CPU": 1, "GPU": 1}, {"CPU": 1}]
