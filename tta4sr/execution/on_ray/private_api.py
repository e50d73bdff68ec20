"""Every use of Ray's private API. It is why Ray is pinned to one minor version: check each of these
against Ray's source before you raise that."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated import autoscaler_pb2
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util.placement_group import PlacementGroup

from tta4sr.core import environment


@contextmanager
def loopback_environment(settings: dict[str, str]) -> Iterator[None]:
    """Set these variables, and update the copies that this process made when it imported Ray."""

    def reread(allow_other_hosts: bool) -> None:
        ray_constants.ENABLE_RAY_CLUSTER = allow_other_hosts
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()

    before = ray_constants.ENABLE_RAY_CLUSTER
    try:
        with environment.overridden(settings):
            reread(False)
            yield
    finally:
        reread(before)


def workers_log_folder() -> str | None:
    node = ray._private.worker.global_worker.node
    return node.get_logs_dir_path() if node else None


def has_autoscaler() -> bool:
    return is_autoscaler_v2(fetch_from_server=True)


def is_infeasible(demand: PlacementGroup) -> bool:
    """Whether the autoscaler has said that it can never meet this demand."""
    reply = internal_kv_get_gcs_client().get_cluster_status(timeout_s=30)
    status = autoscaler_pb2.GetClusterStatusReply.FromString(reply)  # type: ignore[attr-defined]
    refused = status.autoscaling_state.infeasible_gang_resource_requests
    return any(demand.id.hex() in gang.details for gang in refused)


def pass_on_to_train_actors(variable: str) -> None:
    from ray.train.v2._internal.constants import ENV_VARS_TO_PROPAGATE

    ENV_VARS_TO_PROPAGATE.add(variable)


def let_ctrl_c_through(trainer: Any) -> None:
    """Ray Train's own handler would turn it into exit code 0, as if a model had been written."""
    trainer._register_sigint_handler = lambda controller: None


def keep_idle_tune_actors(tune_controller: Any, trial: Any, count: int) -> None:
    cache = tune_controller._tune_controller._actor_cache
    cache.increase_max(trial.placement_group_factory, by=count)
