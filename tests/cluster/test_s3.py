"""The commands with every input and output on S3, in this process."""

import gzip
import io
import json
from pathlib import Path

import polars as pl
import pytest

from tests.cluster.support import objects, ranks_on_s3
from tests.commands.helpers import read_ranks
from tests.conftest import free_port
from tests.toy import index_dataset
from tta4sr import (
    InputError,
    Recommender,
    evaluate,
    import_model,
    log_model,
    prepare,
    recommend,
    refresh,
    storage,
)
from tta4sr.backbones.card import FORMAT, ModelCard
from tta4sr.cli import main
from tta4sr.data.dataset import Dataset
from tta4sr.ingest.files import find_files
from tta4sr.policy.rules import CandidateRules, HistoryOptions
from tta4sr.policy.stored import StoredPolicy
from tta4sr.policy.text import Policy
from tta4sr.workflows import ranking_run


@pytest.fixture
def put(s3, bucket):
    def put(key, content):
        s3.put_object(Bucket=bucket.removeprefix("s3://"), Key=key, Body=content)
        return f"{bucket}/{key}"

    return put


def test_from_a_log_to_recommendations(shop, s3, bucket, put, tmp_path):
    header, *rows = Path(shop.log).read_bytes().splitlines(keepends=True)
    put("log/day=1/part.csv.gz", gzip.compress(b"".join([header, *rows[:9000]])))
    late = pl.read_csv(b"".join([header, *rows[9000:]]))
    late.write_parquet(tmp_path / "late.parquet")
    put("log/day=2/part.parquet", (tmp_path / "late.parquet").read_bytes())
    put("log/_SUCCESS", b"done")
    log, dataset, model = (f"{bucket}/{name}" for name in ("log", "dataset", "model"))
    titles = put("titles.csv", b"item_id,title\nsynthetic-item-1,Soap\n")
    made = prepare(log, out=dataset, titles=titles, split="last")
    assert made["fingerprint"] == Dataset.open(shop.dataset).fingerprint and made["titles"] == 1

    card = ModelCard.open(shop.model)
    checkpoint = put("weights.safetensors", Path(shop.model, "weights.safetensors").read_bytes())
    imported = import_model(
        checkpoint,
        dataset=dataset,
        out=model,
        backbone="tta4sr.backbones.sasrec:SASRec",
        argument=[f"{key}={json.dumps(value)}" for key, value in card.manifest["config"].items()],
        targets_unseen=True,
        item_ids=put("ids.txt", "\n".join(card.catalogue.ids.to_pylist())),
    )

    (tmp_path / "deny.txt").write_text("synthetic-item-1")
    deny, policies = put("deny.txt", b"synthetic-item-1"), ["none", "tmask_r:sigma=0.5,m=2"]
    config = {"dataset": dataset, "model": model, "tta": policies, "deny": deny, "actors": 0}
    with pytest.raises(SystemExit) as stop:
        main(["eval", "--config", put("job.yaml", json.dumps(config)), "--out", f"{bucket}/run"])
    assert not stop.value.code
    here = {"dataset": shop.dataset, "model": shop.model, "deny": tmp_path / "deny.txt"}
    evaluate(**config | here, out=tmp_path / "run")
    assert ranks_on_s3(s3, f"{bucket}/run").equals(read_ranks(tmp_path / "run"))

    index_dataset(dataset, model, index := f"{bucket}/old/evidence.parquet")
    blend = Policy.parse("none+transitions")
    stored = StoredPolicy(
        blend, 0, CandidateRules(), HistoryOptions(), imported["fingerprint"], index
    )
    stored.write(f"{bucket}/old")
    refresh(model=model, policy=f"{bucket}/old", input=log, out=f"{bucket}/fresh")
    policy, out = f"{bucket}/fresh/policy.json", f"{bucket}/top/all.csv"
    recommend(model=model, policy=policy, input=f"{log}/day=1/*.gz", out=out, actors=0)
    (written,) = objects(s3, f"{bucket}/top").values()
    history = pl.read_csv(shop.log).filter(user_id="synthetic-user-0")["item_id"].to_list()
    (live,) = Recommender.load(model, policy).recommend([history])
    top = pl.read_csv(io.BytesIO(written)).filter(user_id="synthetic-user-0")
    assert top["item_id"].to_list() == live.items
    assert log_model(model=model, policy=policy).startswith("models:/")
    assert not [name for name in objects(s3, bucket) if name.startswith(".")]


def test_folders_and_globs_find_what_they_do_on_a_disk(bucket, put, tmp_path):
    for name in "a/1.csv", "a/b/2.csv", "a-c/3.csv", "a/.hidden/4.csv", "a/README", "[x].csv":
        put(f"logs/{name}", b"x")
        storage.write_bytes(str(tmp_path / "logs" / name), b"x")
    for given in "logs", "logs/a/", "logs/a*", "logs/*/?.csv", "logs/**/[23].csv", "logs/[x].csv":
        there, here = find_files(f"{bucket}/{given}"), find_files(f"{tmp_path}/{given}")
        assert there == [file.replace(str(tmp_path), bucket) for file in here], given


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dataset": "{}/nowhere"}, "nowhere does not exist; make one with"),
        ({"deny": "{}/nowhere"}, "cannot read s3://.*: No such file"),
        ({"policy": "{}/nowhere"}, "cannot read s3://.*: No such file"),
        ({"out": "{}"}, "is a whole bucket"),
        ({"out": "{}-missing/run"}, "cannot create .* check the bucket"),
        ({"out": "{}/a/../run"}, "is not of the form"),
        ({"out": Path("s3://bucket/run")}, "is not of the form"),
        ({"out": "gs://bucket/run"}, "neither a path nor an s3:// URI"),
    ],
)
def test_a_wrong_uri(shop, s3, bucket, changes, cause):
    given = {"dataset": shop.dataset, "model": shop.model, "tta": "none", "out": f"{bucket}/run"}
    with pytest.raises(InputError, match=cause):
        evaluate(**given | {key: str(value).format(bucket) for key, value in changes.items()})
    assert not objects(s3, bucket)


def test_a_store_that_is_down_is_named(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(OSError, match=r"cannot reach s3://shop/model.*AWS_ENDPOINT_URL"):
        Recommender.load("s3://shop/model")


def test_a_model_that_is_replaced_in_mid_run_publishes_nothing(shop, s3, bucket, monkeypatch):
    model, run_unfinished = f"{bucket}/model", ranking_run.run_unfinished
    storage.copy_folder(shop.model, model, FORMAT)

    def replacing(*arguments):
        run_unfinished(*arguments)
        storage.write_manifest(model, FORMAT, ModelCard.open(model).manifest | {"fingerprint": "b"})

    monkeypatch.setattr(ranking_run, "run_unfinished", replacing)
    with pytest.raises(InputError, match="replaced while it was being read"):
        evaluate(dataset=shop.dataset, model=model, tta="none", out=f"{bucket}/run", actors=0)
    assert not [name for name in objects(s3, bucket) if "tallies" in name or "run/" in name]
