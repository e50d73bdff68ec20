"""Every use of Ray's private API. It is why Ray is pinned to one minor version: check each of these
against Ray's source before you raise that."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

import ray
from ray._private import ray_constants, services, utils
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated import autoscaler_pb2
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util.placement_group import PlacementGroup

from tta4sr.core import environment

# A node must have a dashboard agent. This runs its script with none of its modules.
_WITHOUT_MODULES = (
    "import runpy, sys, ray.dashboard.utils as agent; agent.get_all_modules = lambda _: []; "
    "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)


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


@contextmanager
def lean_node() -> Iterator[None]:
    """A Ray that starts in this block lacks the processes that only serve a dashboard, an
    autoscaler or the driver's terminal. Each would take a second or two of a core to import Ray."""

    def interpreter(component: str, *_: object) -> list[str]:
        is_agent = component == ray_constants.PROCESS_TYPE_DASHBOARD_AGENT
        return [sys.executable, "-u", *(["-Pc", _WITHOUT_MODULES] if is_agent else [])]

    with ExitStack() as stack:
        _replace(
            stack, services, "_build_python_executable_command_memory_profileable", interpreter
        )
        _replace(stack, services, "start_api_server", lambda *_, **__: ("", None))
        _replace(stack, Node, "start_monitor", lambda _: None)
        _replace(stack, Node, "start_log_monitor", lambda _: None)
        _replace(stack, utils, "get_dashboard_dependency_error", ImportError)  # a minimal agent
        yield


@contextmanager
def without_data_helpers() -> Iterator[None]:
    """Ray Data without its three helper actors, for a Ray of one node that nobody else uses. They
    feed the dashboard, share out a cluster that may grow, and track which node an actor is on."""
    from ray.data._internal import stats
    from ray.data._internal.execution import streaming_executor
    from ray.data._internal.execution.interfaces import ExecutionResources
    from ray.data._internal.execution.operators import actor_pool_map_operator as pools

    everything = ExecutionResources.from_resource_dict(ray.cluster_resources())
    fixed_cluster = SimpleNamespace(
        get_total_resources=lambda: everything,
        try_trigger_scaling=lambda: None,
        on_executor_shutdown=lambda: None,
    )
    with ExitStack() as stack:
        _replace(stack, stats, "get_or_create_stats_actor", _AbsentActor)
        _replace(stack, stats._StatsManager, "gen_dataset_id_from_stats_actor", lambda: uuid4().hex)
        _replace(
            stack, streaming_executor, "create_cluster_autoscaler", lambda *_, **__: fixed_cluster
        )
        _replace(stack, pools, "get_or_create_actor_location_tracker", _AbsentActor)
        _replace(stack, pools, "get_actor_locations", lambda _: {})
        yield


class _AbsentActor:
    """An actor's handle whose calls go nowhere."""

    def remote(self, *_: object, **__: object) -> None:
        pass

    @property
    def register_dataset(self) -> "_AbsentActor":
        return self

    update_execution_metrics = update_iteration_metrics = update_actor_location = register_dataset


def _replace(stack: ExitStack, owner: Any, name: str, value: object) -> None:
    stack.callback(setattr, owner, name, vars(owner)[name])
    setattr(owner, name, value)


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
