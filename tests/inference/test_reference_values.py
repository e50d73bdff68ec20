"""The released weights on the real Beauty data give the published figures."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from tta4sr import import_model, prepare
from tta4sr.core.accuracy import per_request
from tta4sr.evaluation.evaluation import Inputs
from tta4sr.evaluation.metrics import METRICS
from tta4sr.evaluation.ranker import Ranker
from tta4sr.policy.rules import CandidateRules
from tta4sr.policy.text import Policy
from tta4sr.workflows.datasets import open_dataset
from tta4sr.workflows.models import open_model

BASE = {
    "sasrec": [0.0373, 0.0243, 0.0584, 0.0310, 0.0914, 0.0393],
    "gru4rec": [0.0204, 0.0125, 0.0376, 0.0180, 0.0652, 0.0249],
    "SAS": [0.0698, 0.0494, 0.0960, 0.0579, 0.1298, 0.0663],
    "GRU": [0.0514, 0.0364, 0.0739, 0.0437, 0.1014, 0.0506],
}


def rank_test_users(dataset, model, text="none"):
    folders = open_dataset(str(dataset)).location, open_model(str(model)).location
    bench = Ranker(Inputs(*folders, CandidateRules()), torch.device("cpu"))
    cases = bench.translate(bench.dataset.requests("test"))
    return cases.user_ids, bench.engine.ranks(cases.histories, cases.targets, Policy.parse(text))


def figures(ranks):
    return [per_request(ranks, metric).mean() for metric in METRICS]


@pytest.mark.parametrize("name", ["sasrec", "gru4rec"])
def test_the_authors_models_without_tta(mirror, name):
    users, ranks = rank_test_users("beauty", f"{name}-beauty")
    assert figures(ranks) == pytest.approx(BASE[name], abs=1e-4)
    table = pq.read_table(mirror / "tta4sr" / "Beauty-base-ranks.parquet").to_pydict()
    padded = dict(zip(table["user_id"], table[name], strict=True))
    assert np.mean(ranks == [padded[user] for user in users.to_pylist()]) >= 0.995


@pytest.mark.parametrize("name", ["SAS", "GRU"])
def test_icsrec_without_tta(mirror, tmp_path, name):
    dataset, model = tmp_path / "dataset", tmp_path / "model"
    prepare(mirror / "s3rec" / "Beauty.txt", out=dataset)
    import_model(mirror / "s3rec" / f"ICSRec-{name}-Beauty-0.pt", dataset=dataset, out=model)
    assert figures(rank_test_users(dataset, model)[1]) == pytest.approx(BASE[name], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "text", "authors"),
    [("sasrec", "tmask_r", 0.0351), ("sasrec", "tnoise", 0.0347), ("gru4rec", "tmask_r", 0.0236)],
)
def test_tta_matches_the_authors_code(mirror, name, text, authors):
    _, ranks = rank_test_users("beauty", f"{name}-beauty", text)
    assert per_request(ranks).mean() == pytest.approx(authors, abs=0.001)
