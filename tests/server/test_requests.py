"""What the server answers, and what it refuses."""

import inspect
import json
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import mlflow
import pandas as pd
import pytest

import tta4sr
from tests.conftest import wait_until
from tests.released.make_replay import HISTORIES
from tests.server.support import BLEND, EVIDENCE, MODEL, call, in_process, running
from tta4sr import Recommender, limits
from tta4sr.cli import main

pytestmark = pytest.mark.xdist_group("server")
REFUSED = 'tta4sr_request_seconds_count{status="400"}'
TIMED = "none:kind=a+recent_cooccurrence:half_life=7d,fade=1d"
FORMS = [
    {},
    {"top": 3},
    {"exclude": ["i3", "i4", "unheard of"]},
    {"allow": ["i1", "i2", "i9"], "top": 2},
    {"allow": []},
    {"exclude": None},
    {"explain": True, "top": 2},
]
QUERIES = [{"history": history} | form for history in [*HISTORIES, [7, "?"]] for form in FORMS]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = f"--model={MODEL}", f"--policy={BLEND}", "--workers=2"
    with running(tmp_path_factory.mktemp("server"), *flags, PYTHONPROFILEIMPORTTIME="1") as found:
        yield found


def test_answers_are_the_recommenders_though_batched_with_bad_requests(server):
    bad = {"history": ["i1"], "categories": ["none such"]}
    queries = [one for query in QUERIES for one in (query | {"categories": []}, query, bad)]
    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda query: server.call("/recommend", query), queries))
    assert found[1::3] == [(200, answer) for answer in in_process(BLEND, QUERIES)]
    assert all(status == 200 and not answer["items"] for status, answer in found[::3])
    assert all(status == 400 and "none such" in answer["error"] for status, answer in found[2::3])


@pytest.mark.parametrize("policy", ["tmask_r+forward+cosine:whiten=0.5", "tnoise+similar", BLEND])
def test_a_batch_changes_no_digit_of_a_score(policy):
    recommender = Recommender.load(MODEL, policy)
    alone = [recommender.recommend([history])[0] for history in HISTORIES]
    assert recommender.recommend(HISTORIES) == alone


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"history": ["sku-1"', "the body: Invalid JSON"),
        ("", "Invalid JSON"),
        (b'{"history": ["\xff"]}', "Invalid JSON"),
        ('{"history": ["\\ud800"]}', "Invalid JSON"),
        ("[" * 100_000, "Invalid JSON"),
        ('["sku-1"]', "the body: Input should be an object"),
        ({}, "history: Field required"),
        ({"history": "sku-1"}, "history: Input should be a valid array"),
        ({"history": ["sku-1", None]}, "history[1]: "),
        ({"history": [True]}, "history[0]: "),
        ({"history": [], "deny": ["sku-1"]}, "unknown field 'deny'"),
        ({"histroy": []}, "did you mean 'history'?"),
        ({"history": [], "top": "3"}, "top: "),
        ({"history": [], "top": limits.TOP + 1}, str(limits.TOP)),
        ({"history": ["i1"] * (limits.HISTORY_LENGTH + 1)}, f"at most {limits.HISTORY_LENGTH}"),
        ({"history": [], "exclude": [None] * 500_000}, "exclude[0]: "),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_by_its_cause(server, body, cause):
    with server.connect() as connection:
        status, answer, _ = call(connection, "/recommend", body)
        assert status == 400 and cause in answer["error"] and len(answer["error"]) < 200
        assert call(connection, "/recommend", {"history": ["i1"]})[0] == 200
    assert "sku-1" not in server.log.read_text()


def test_times_and_kinds_reach_the_policy(tmp_path):
    shutil.copy(EVIDENCE / "evidence.parquet", tmp_path)
    stored = json.loads((EVIDENCE / "policy.json").read_text())
    (tmp_path / "policy.json").write_text(json.dumps(stored | {"policy": TIMED}))
    query = {"history": ["i1", "i9"], "times": ["2024-01-01", 1704153600.5], "kinds": ["a", "b"]}
    queries = [query | {"now": now} for now in ("2024-01-02T01:00:00Z", 1714153600)]
    queries += [queries[0] | {"kinds": ["b", "a"]}, queries[0] | {"explain": True}]
    expected = in_process(tmp_path, queries)
    assert len({tuple(answer["scores"]) for answer in expected}) == 3
    with running(tmp_path, f"--model={MODEL}", f"--policy={tmp_path}", "--workers=1") as own:
        assert [own.call("/recommend", query)[1] for query in queries] == expected
        status, answer = own.call("/recommend", query | {"times": [1]})
        assert (status, answer) == (400, {"error": "a history has 2 items and 1 times"})
    logged = mlflow.pyfunc.load_model(tta4sr.log_model(model=MODEL, policy=tmp_path))
    assert logged.predict(pd.DataFrame(queries[:3])) == expected[:3]


def test_a_body_past_the_limit_is_refused_unread(server):
    refusal = 413, {"error": "the body is larger than the limit of 4,000,000 bytes"}
    assert server.call("/recommend", "{", {"Content-Length": str(10**12)}) == refusal
    assert server.call("/recommend", (b" " * 2**20 for _ in range(5))) == refusal  # in chunks
    assert server.call("/recommend", {"history": ["i1"] * limits.HISTORY_LENGTH})[0] == 200


def test_a_client_that_leaves_half_way_is_no_error(server):
    server.call("/recommend", "")
    before = server.metric(REFUSED)
    with server.connect() as connection:
        connection.request("POST", "/recommend", "{", {"Content-Length": "9"})
    wait_until(lambda: server.metric(REFUSED) == before + 1)
    assert "Traceback" not in server.log.read_text()


def test_metrics_count_the_requests_of_all_workers(server):
    names = 'tta4sr_request_seconds_count{status="200"}', "tta4sr_fallbacks_total"
    server.call("/recommend", {"history": []})
    before = [*map(server.metric, names)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda ids: server.call("/recommend", {"history": ids}), [["i1"], []] * 30))
    assert [*map(server.metric, names)] == [before[0] + 60, before[1] + 30]


def test_the_evidences_age_is_given_beside_the_judged_one(server):
    stored, health = json.loads((BLEND / "policy.json").read_text()), server.health()
    age = pytest.approx(time.time() - stored["evidence_until"] / 10**9, abs=30)
    assert health["evidence_age_seconds"] == age == server.metric("tta4sr_evidence_age_seconds")
    assert health["judged_age_seconds"] == 86_400 == server.metric("tta4sr_judged_age_seconds")


def test_openapi_has_the_recommenders_arguments(server):
    document = server.call("/openapi.json")[1]
    content = document["paths"]["/recommend"]["post"]["requestBody"]["content"]
    name = content["application/json"]["schema"]["$ref"].rpartition("/")[2]
    schema = document["components"]["schemas"][name]
    _, _, *arguments = inspect.signature(Recommender.recommend).parameters
    assert list(schema["properties"]) == ["history", *arguments]
    assert schema["additionalProperties"] is False
    assert server.call("/recommend") == (405, {"error": "Method Not Allowed"})


def test_it_listens_on_loopback_and_imports_neither_ray_nor_mlflow(server):
    listening = [one for one in server.process.net_connections() if one.status == "LISTEN"]
    assert [one.laddr.ip for one in listening] == ["127.0.0.1"]
    imported = set(re.findall(r"\| +(\w+)$", server.log.read_text(), re.MULTILINE))
    assert "uvicorn" in imported and not imported & {"ray", "mlflow", "polars"}


def test_a_token_and_a_policy_that_needs_no_model(tmp_path):
    with running(tmp_path, f"--policy={EVIDENCE}", "--workers=1", TTA4SR_TOKEN="sésame\n") as own:
        query, right = {"history": ["i1"]}, {"Authorization": "Bearer sésame".encode()}
        for wrong in {}, {"Authorization": "Bearer"}, {"Authorization": "Bearer é"}:
            assert own.call("/recommend", query, wrong)[0] == 401
            assert own.call("/metrics", None, wrong)[0] == 401
        assert own.health()["status"] == "ok"
        assert own.call("/recommend", query, right) == (200, *in_process(EVIDENCE, [query]))


@pytest.mark.parametrize(
    ("flags", "token", "cause"),
    [
        ("", "t", "give --model, --policy or both"),
        (f"--policy {BLEND}", "t", "needs the model"),
        ("--policy tmask_r", "t", "needs the model"),
        (f"--model {MODEL} --policy no/such", "t", "no/such"),
        (f"--model {MODEL}", " ", "TTA4SR_TOKEN is empty"),
        (f"--model {MODEL} --port PORT", "t", "cannot listen"),
    ],
)
def test_what_stops_it_from_starting(server, flags, token, cause, monkeypatch, capsys):
    monkeypatch.setenv("TTA4SR_TOKEN", token)
    with pytest.raises(SystemExit) as stop:
        main(["serve", *flags.replace("PORT", str(server.port)).split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2 and cause in line
