import os
import time
from dataclasses import dataclass

import ray

from tta4sr import storage


@dataclass(frozen=True)
class Job:
    worker = "tests.cluster.witness:Witness"

    folder: str


class Witness:
    """A worker that writes down what Ray gave it."""

    def __init__(self, job, device):
        self.folder = job.folder
        resources = ray.get_runtime_context().get_assigned_resources()
        fields = {"gpus": ray.get_gpu_ids(), "resources": resources}
        storage.write_json(storage.join(self.folder, f"{os.getpid()}.json"), fields)

    def __call__(self, shard):
        for _ in range(1200):  # so that the first actor does not finish before the second starts
            if len(storage.list_files(self.folder, ".json")) == 2:
                return
            time.sleep(0.1)


@dataclass(frozen=True)
class Task:
    """A task that writes down the same."""

    folder: str
    runs_model: bool

    def __call__(self, device):
        Witness(self, device())
