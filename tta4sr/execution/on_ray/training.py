"""Runs a training job on Ray Train's TorchTrainer.

Ray Train places the workers and restarts them. The checkpoint is the job's own file: Ray's index of
checkpoints is rewritten in place, so a kill can leave it unreadable, and each report to it waits
for the controller's next poll.
"""

import ipaddress
import os
import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray.train
import torch
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from tta4sr import storage
from tta4sr.core import environment, plugins
from tta4sr.errors import InputError
from tta4sr.execution.on_ray import private_api, shared_files
from tta4sr.execution.on_ray.placement import SLEEPING_THREADS, Placement, place
from tta4sr.training.job import TrainingJob

RESTARTS = 3
MOST_THREADS = 8  # by default; a step of these models is too small to feed more
# glibc would hand every large tensor back to the kernel, and fault it in again on the next step.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
RAY_TRAIN_DEFAULTS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # also how soon the end of a run is noticed
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one process less; every epoch is saved anyway
}


def place_workers(workers: int, threads: int | None) -> Placement:
    share = place(workers)
    if threads and threads > share.threads and not share.gpus:
        raise InputError(f"--threads {threads} is more than each worker's share, {share.threads}")
    return replace(share, cpus=min(share.cpus, threads or MOST_THREADS))


def fit(job: TrainingJob, placement: Placement) -> None:
    job, _ = shared_files.share(job, job.work, placement)
    filesystem, folder = storage.filesystem(job.work)
    on_loopback = ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback
    backend = "nccl" if placement.gpus >= 1 else "gloo"  # NCCL refuses workers that share a GPU
    joins_itself = on_loopback or placement.count == 1
    # Types are ignored here because Ray's type hints describe Train V1, and V2 is what runs.
    trainer = TorchTrainer(
        _work,  # type: ignore[arg-type]
        train_loop_config={"job": job, "placement": placement, "backend": backend},
        torch_config=(_WithoutGroup if joins_itself else TorchConfig)(backend=backend),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.count,
            use_gpu=placement.gpus > 0,
            resources_per_worker={"CPU": placement.cpus, "GPU": placement.gpus},
        ),
        run_config=ray.train.RunConfig(  # type: ignore[call-arg]
            name=f"tta4sr-{uuid.uuid4().hex[:8]}",
            storage_path=folder,
            storage_filesystem=filesystem,
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
            worker_runtime_env={"env_vars": ALLOCATOR | SLEEPING_THREADS},
        ),
    )
    private_api.let_ctrl_c_through(trainer)
    # Without an address, Ray Train's cleaner asks the newest Ray on the host about our controller,
    # and removes our workers if that one has not heard of it.
    private_api.pass_on_to_train_actors("RAY_ADDRESS")
    settings = {name: os.environ.get(name, value) for name, value in RAY_TRAIN_DEFAULTS.items()}
    try:
        with environment.overridden(
            settings | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
        ):
            mistake = trainer.fit().return_value  # type: ignore[attr-defined]
    except ray.train.TrainingFailedError as error:
        cause = str(error).strip().splitlines()[-1]
        raise OSError(f"training failed: {cause}; run it again to resume") from error
    if mistake:
        raise InputError(mistake)


def _work(config: dict[str, Any]) -> str | None:
    """Returns a mistake in the input instead of raising it, since no restart would cure it."""
    context, placement = ray.train.get_context(), config["placement"]
    storage.outlast_outages()
    if context.get_world_size() > 1 and not torch.distributed.is_initialized():
        _join_on_loopback(config["backend"], context.get_world_rank(), context.get_world_size())
    try:
        device = get_device() if placement.device().type == "cuda" else torch.device("cpu")
        plugins.load(TrainingJob.worker)(config["job"], device, placement.threads)
    except InputError as error:
        return str(error)
    return None


def _join_on_loopback(backend: str, rank: int, size: int) -> None:
    """Meet through a file, because torch's TCP store listens on every interface."""
    interface = environment.loopback_interface()
    os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    # Ray's folder for this run on this node, which is also the working folder.
    meeting = broadcast_from_rank_zero(Path(f"meeting-{uuid.uuid4().hex}").resolve().as_uri())
    torch.distributed.init_process_group(backend, meeting, rank=rank, world_size=size)


class _NoGroupBackend(Backend):
    share_cuda_visible_devices = True


@dataclass
class _WithoutGroup(TorchConfig):
    """Leaves it to the workers to form torch's process group, if they need one."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoGroupBackend
