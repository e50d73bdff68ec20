"""How commands choose a device and share their work among GPUs, as far as a CPU can show."""

import socket
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pyarrow.parquet as pq
import pytest
import torch

from tests.commands.helpers import read_ranks
from tests.key_interactions.conftest import read_labels
from tta4sr import InputError, evaluate, keys, recommend
from tta4sr.core import environment
from tta4sr.evaluation.shards import plan_shards
from tta4sr.execution.executor import Executor, executor_for
from tta4sr.execution.on_ray.placement import Placement
from tta4sr.policy.text import NONE
from tta4sr.workflows import key_interactions


@pytest.fixture
def with_gpus(monkeypatch):
    """Plans for that many GPUs from then on, and lists how many shards each job runs."""
    counts, run_shards = [], Executor.run_shards

    def counting(self, job, shards, *given):
        counts.append(len(shards))
        return run_shards(self, job, shards, *given)

    def plan_for(gpus):
        monkeypatch.setattr(Executor, "gpu_workers", lambda _: gpus)
        return counts

    monkeypatch.setattr(Executor, "run_shards", counting)
    return plan_for


@pytest.mark.parametrize(
    ("users", "gpus", "count"),
    [(22_363, 1, 1), (22_363, 4, 8), (22_363, 3, 6), (1_000_000, 3, 33), (5, 4, 5)],
)
def test_shards_cover_the_users_and_go_round_the_gpus(users, gpus, count):
    shards = plan_shards(users, [NONE], 10, 12_101, gpu_workers=gpus)
    assert len(shards) == count and all(shard.users for shard in shards)
    assert [0, *(shard.stop for shard in shards)] == [*(shard.start for shard in shards), users]


def test_a_sample_may_leave_a_gpus_shard_empty(shop, with_gpus, tmp_path):
    given = {"dataset": shop.dataset, "model": shop.model, "actors": 0}
    for gpus in 0, 4:
        counts = with_gpus(gpus)
        keys(**given, max_users=3, out=(labels := tmp_path / f"keys-{gpus}"))
        evaluate(**given, keys=labels, tta="tmask_r", seeds=1, out=tmp_path / f"run-{gpus}")
    assert counts == [1, 1, 8, 8]
    assert read_ranks(tmp_path / "run-4").equals(read_ranks(tmp_path / "run-0"))
    assert read_labels(tmp_path / "keys-4") == read_labels(tmp_path / "keys-0")


def test_a_replay_does_not_depend_on_the_shards(moving, with_gpus, tmp_path):
    given = {"dataset": moving.dataset, "model": moving.model, "tta": "none+recent", "actors": 0}
    for gpus in 1, 3:
        counts = with_gpus(gpus)
        evaluate(**given, out=tmp_path / str(gpus))
    one, many = (read_ranks(tmp_path / name).sort("user_id", "time", "item_id") for name in "13")
    assert counts == [1, 6] and one.drop("rank").equals(many.drop("rank"))
    assert (one["rank"] == many["rank"]).mean() > 0.995


def test_recommendations_do_not_depend_on_the_shards(shop, with_gpus, tmp_path):
    given = {"model": shop.model, "policy": "tmask_r:m=2", "input": shop.log, "actors": 0}
    for gpus in 1, 3:
        counts = with_gpus(gpus)
        recommend(**given, top=3, out=tmp_path / f"{gpus}.parquet")
    one, many = (pq.read_table(tmp_path / f"{n}.parquet").drop_columns("score") for n in (1, 3))
    assert counts == [1, 6] and one.equals(many)


def test_keys_resume_their_plan_on_other_devices(shop, with_gpus, tmp_path, monkeypatch):
    given = {"dataset": shop.dataset, "model": shop.model, "max_users": 200, "actors": 0}
    with_gpus(3)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(key_interactions, "check_unchanged", Mock(side_effect=KeyboardInterrupt))
        keys(**given, out=tmp_path / "resumed")
    counts = with_gpus(0)
    resumed, whole = (keys(**given, out=tmp_path / name) for name in ("resumed", "whole"))
    assert counts == [6, 1] and resumed["fingerprint"] == whole["fingerprint"]


def test_a_wrong_number_of_gpus_is_refused_without_ray_too(monkeypatch):
    monkeypatch.setenv("TTA4SR_GPUS", "none")
    with pytest.raises(InputError, match="TTA4SR_GPUS=none must be a whole number"):
        executor_for(0).gpu_workers()


def test_a_gpu_that_torch_has_no_kernels_for_gives_way_to_the_cpu(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError("no kernel image\nmore")))
    assert executor_for(0).gpu_workers() == 0
    assert "using the CPU" in caplog.text and "no kernel image;" in caplog.text


def test_triton_is_off_during_a_job_in_this_process(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(environment, "cuda_obstacle", lambda: None)
    job = SimpleNamespace(worker=f"{__name__}:note_the_device", seen=[])
    list(executor_for(0).run_shards(job, plan_shards(1, [NONE], 10, 10), "", 1))
    assert job.seen == [("cuda", False)] and environment.triton_switch().enabled


def note_the_device(job, device):
    return lambda shard: job.seen.append((device.type, environment.triton_switch().enabled))


def test_triton_is_off_on_a_gpu_worker(monkeypatch, request):
    request.addfinalizer(environment.triton_switch().enable)
    monkeypatch.setattr(environment, "cuda_obstacle", lambda: None)
    assert Placement(1, 1, 1).device().type == "cuda" and not environment.triton_switch().enabled


def test_training_workers_are_told_to_meet_on_an_interface_that_is_loopback(monkeypatch):
    addresses = psutil.net_if_addrs()[environment.loopback_interface()]
    assert "127.0.0.1" in [one.address for one in addresses]
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo0"), (2, "en0")])  # as on macOS
    assert environment.loopback_interface() == "lo0"
