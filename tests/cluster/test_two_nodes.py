"""Faults on a cluster of two one-CPU nodes, with the output on S3."""

import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import psutil
import pytest

from tests.cluster import gated
from tests.cluster.support import objects, ranks_on_s3, run_with_own_disk
from tests.commands.helpers import ROOT, read_ranks
from tests.conftest import local_cluster, wait_until
from tta4sr import InputError, __version__, evaluate, storage
from tta4sr.workflows import ranking_run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("two-nodes")]
POLICIES = ["tests.cluster.gated.gate", "tmask_r:sigma=0.5,m=2"]


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_GATE", str(folder := tmp_path_factory.mktemp("gate")))
        patch.setattr(ranking_run, "plan_shards", gated.plan_shards)
        yield folder


@pytest.fixture(scope="module")
def cluster(gate):
    with local_cluster(num_cpus=1) as cluster:
        yield cluster


@pytest.fixture
def nodes(cluster):
    if not cluster.worker_nodes:
        cluster.add_node(num_cpus=1)
    return cluster


@pytest.fixture(scope="module")
def given(shop):
    return {"dataset": shop.dataset, "model": shop.model, "tta": POLICIES, "seeds": 2}


def test_a_path_that_only_the_driver_has_is_refused(nodes, shop, tmp_path):
    flags = f"--dataset={shop.dataset}", f"--model={shop.model}", f"--out={tmp_path}/run"
    done = run_with_own_disk(tmp_path, "8m", "-m", "tta4sr", "eval", "--tta=none", *flags)
    error = done.stderr.splitlines()[-1]
    assert done.returncode == 2 and f"cannot see {tmp_path}" in error and "an s3:// URI" in error


def test_the_drivers_cache_and_the_inputs_of_a_run_on_s3_are_copied(
    nodes, shop, bucket, tmp_path, monkeypatch
):
    from tta4sr.data import dataset
    from tta4sr.evaluation.evaluation import Inputs
    from tta4sr.execution.on_ray import connection, workers
    from tta4sr.policy.rules import CandidateRules

    monkeypatch.setenv("TTA4SR_CACHE", str(tmp_path / "cache"))
    storage.copy_folder(shop.dataset, named := f"{tmp_path}/cache/{__version__}/a", dataset.FORMAT)
    inputs = Inputs(named, shop.model, CandidateRules(), index_file=shop.log)
    with connection.connected(str(tmp_path)):
        mounted, remote = (
            workers.WorkerSpec.of(inputs, f"{root}/work", None) for root in (tmp_path, bucket)
        )
        assert mounted.job.dataset.startswith(f"{tmp_path}/work/")
        assert mounted.job.model == shop.model
        assert len(remote.files.files) == 4 and all(map(storage.is_s3, remote.files.files))
        storage.remove(remote.job.model)
        with pytest.raises(InputError, match="cannot see s3://"):  # as on a node that joins later
            remote.start_worker()


def test_a_gpu_that_cannot_come_is_refused_at_once(nodes, given, tmp_path, monkeypatch):
    monkeypatch.setenv("TTA4SR_GPUS", "1")
    with pytest.raises(InputError, match=r"needs 1 GPU.* has 0; add GPU nodes.*lower TTA4SR_GPUS"):
        evaluate(**given, out=tmp_path / "run")
    monkeypatch.setenv("TTA4SR_WAIT", "1")
    with pytest.raises(InputError, match="has 0 after 1 s"):
        evaluate(**given, out=tmp_path / "run")
    monkeypatch.setenv("TTA4SR_GPUS", "all")
    with pytest.raises(InputError, match="TTA4SR_GPUS=all must be a whole number"):
        evaluate(**given, out=tmp_path / "run")


class Progress:
    """Steers a gated evaluation, and looks at what it has stored."""

    def __init__(self, gate, s3, bucket, undisturbed):
        self.gate, self.s3, self.bucket, self.undisturbed = gate, s3, bucket, undisturbed

    def staged(self, folder, suffix=".json"):
        found = objects(self.s3, f"{self.bucket}/.run.partial").items()
        return {n: data for n, data in found if f"/{folder}/part-" in n and n.endswith(suffix)}

    def actors(self, has_ended):
        """The two actors, once each is stopped in the middle of a shard."""
        for file in self.gate.glob("*.pid"):
            file.unlink()
        wait_until(lambda: has_ended() or len(list(self.gate.glob("*.pid"))) == 2)
        assert not has_ended()
        return [psutil.Process(int(file.stem)) for file in self.gate.glob("*.pid")]

    def advance(self, has_ended):
        """Let two more shards through, check all so far, and give the actors."""
        self.actors(has_ended)
        wanted = len(self.staged("tallies")) + 2
        while len(self.staged("tallies")) < wanted:
            (self.gate / "ticket").touch()
            wait_until(lambda: not (self.gate / "ticket").exists())
        actors = self.actors(has_ended)
        parts = [pl.read_parquet(io.BytesIO(p)) for p in self.staged("ranks", ".parquet").values()]
        ranks = pl.concat(parts).sort("policy", "seed", "user_id")
        assert ranks.equals(self.undisturbed.filter(pl.col("user_id").is_in(set(ranks["user_id"]))))
        assert len(parts) < gated.SHARDS
        return actors


def test_a_killed_driver_then_actor_then_node_change_no_rank(
    nodes, gate, given, s3, bucket, tmp_path, capsys
):
    (gate / "open").touch()
    (metrics,) = evaluate(**given, out=tmp_path / "undisturbed", actors=0)
    (gate / "open").unlink()
    undisturbed = read_ranks(tmp_path / "undisturbed")
    rows = metrics["counts"]["users"] * len(POLICIES) * 2
    assert len(undisturbed) == undisturbed.n_unique(["user_id", "policy", "seed"]) == rows
    progress = Progress(gate, s3, bucket, undisturbed)
    out, other = f"{bucket}/run", given | {"tta": "none", "actors": 0}
    evaluate(**other, out=out)
    published = objects(s3, out)

    (tmp_path / "job.yaml").write_text(json.dumps(given | {"out": out}))
    command = [sys.executable, "-m", gated.__name__, "eval", "--config", tmp_path / "job.yaml"]
    with subprocess.Popen(command, cwd=ROOT) as driver:
        try:
            actors = progress.advance(lambda: driver.poll() is not None)
            with pytest.raises(InputError, match="another run is writing"):
                evaluate(**other, out=out)
        finally:
            driver.kill()
    assert not psutil.wait_procs(actors, timeout=60)[1]
    kept = progress.staged("tallies")

    with ThreadPoolExecutor(1) as pool:
        rerun = pool.submit(evaluate, **given, out=out)
        try:
            (actor := progress.actors(rerun.done)[0]).kill()
            assert not psutil.wait_procs([actor], timeout=60)[1]
            actors = progress.advance(rerun.done)
            # A tally holds its shard's timings, so one that was redone would differ.
            assert kept.items() < progress.staged("tallies").items()
            assert objects(s3, out) == published
            (node,) = nodes.worker_nodes
            raylet = node.all_processes["raylet"][0].process.pid
            (actor,) = [a for a in actors if raylet in [parent.pid for parent in a.parents()]]
            nodes.remove_node(node, allow_graceful=False)
            assert not psutil.wait_procs([actor], timeout=60)[1]
        finally:
            (gate / "open").touch()
            rerun.result()
    assert f"Resuming: {len(kept)} of {gated.SHARDS} shards" in capsys.readouterr().out
    assert ranks_on_s3(s3, out).equals(undisturbed)
    assert b"execution finished" in objects(s3, f"{out}/logs")["ray.log"]
    assert not [name for name in objects(s3, bucket) if not name.startswith("run/")]
