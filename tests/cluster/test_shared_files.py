"""A job's inputs reach its workers, whatever its fields are called."""

from dataclasses import dataclass

import pytest
import ray

from tests.released.test_promises import HERE
from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.data.paper import cache
from tta4sr.execution.on_ray.placement import Placement
from tta4sr.execution.on_ray.shared_files import share
from tta4sr.paper.key_interactions.llm import Llm

FILES = HERE / "c7b5daf/replay"


@dataclass(frozen=True)
class Job:
    first: str
    second: str = "none"
    inner: tuple["Job", ...] = ()
    ids: tuple[str, ...] = ()


@pytest.fixture(autouse=True)
def one_node(monkeypatch):
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True}])


def test_for_work_on_s3_every_local_input_is_copied_and_nothing_else(bucket):
    data, model, file = (str(FILES / name) for name in ("data", "model", "answers.yaml"))
    given = Job(data, f"{bucket}/out", (Job(model, file),), ids=(file,))
    job, shared = share(given, work := f"{bucket}/work", Placement(1, 1, 0))
    (inner,) = job.inner
    assert all(place.startswith(work) for place in (job.first, inner.first, inner.second))
    assert ModelCard.open(inner.first).manifest == ModelCard.open(model).manifest
    assert storage.sha256(inner.second) == storage.sha256(file)
    assert (job.second, job.ids) == (given.second, given.ids)
    checked = {f"{job.first}/dataset.json", f"{inner.first}/model.json", inner.second}
    assert checked < shared.files.keys()


def test_an_output_that_looks_like_an_input_keeps_its_place(tmp_path, monkeypatch):
    """A resumed training may find its model written already."""
    monkeypatch.setenv("TTA4SR_CACHE", str(tmp_path))
    storage.copy_folder(str(FILES / "model"), out := f"{cache()}/new", ModelCard.format)
    assert share(Job(out), f"{cache()}/work", Placement(1, 1, 0))[0] == Job(out)


def test_a_language_models_name_is_no_input_though_it_is_a_path(bucket):
    given = Job("none", inner=(Llm(str(FILES / "answers.yaml")),))
    assert share(given, f"{bucket}/work", Placement(1, 1, 0))[0] == given


def test_a_users_own_dataset_json_does_not_hide_a_model(bucket, tmp_path):
    storage.copy_folder(str(FILES / "model"), model := str(tmp_path / "model"), ModelCard.format)
    (tmp_path / "model/dataset.json").write_text("{}")
    job, _ = share(Job(model), f"{bucket}/work", Placement(1, 1, 0))
    assert job.first != model and ModelCard.open(job.first).manifest["items"]
