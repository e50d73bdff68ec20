"""The official client against a server on loopback that misbehaves on request."""

import logging
import random
import re
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from tests.key_interactions.conftest import completion, lowest_item, random_histories, read_labels
from tta4sr import InputError, keys
from tta4sr.paper.key_interactions.endpoint import MOST_FAILURES_IN_A_ROW

SECRET = "sk-made-up-for-this-test"


@pytest.fixture
def run(titled, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    given = {"dataset": titled.dataset, "out": tmp_path / "keys", "endpoint": server.url}
    return lambda **changes: keys(**given | {"llm": "chat", "actors": 0, "retries": 1} | changes)


def expected(titled):
    return {user: [row.index(min(row[-50:]))] for user, row in titled.histories.items()}


def only_for_the_first(server, reply):
    """One history gets `reply()`, every time, and the others a good answer."""

    def choose(titles):
        return reply() if titles == next(iter(server.asked)) else lowest_item(titles)

    server.reply = choose


def test_answers_become_positions_of_the_whole_history(run, titled, server, tmp_path):
    manifest = run()
    assert read_labels(tmp_path / "keys") == expected(titled)
    assert manifest["counts"] == {"asked": 40, "usable": 40, "unusable": {}}
    assert manifest["label"] == "model-labelled by chat"
    assert max(map(len, server.asked)) == 50
    path, authorization, request = server.requests[0]
    assert (path, authorization) == ("/v1/chat/completions", f"Bearer {SECRET}")
    assert (request["model"], request["temperature"]) == ("chat", 0)


@pytest.mark.parametrize("status", [429, 500])
def test_a_passing_failure_is_retried(run, server, status):
    server.reply = lambda titles: lowest_item(titles) if server.asked[titles] > 1 else (status, {})
    assert run(max_users=4)["counts"]["usable"] == 4
    assert list(server.asked.values()) == [2] * 4


@pytest.mark.parametrize(
    ("reply", "cause", "tries"),
    [
        ((429, {}), "http_429", 2),
        ((500, b"<html>"), "http_500", 2),
        ((400, {}), "http_400", 1),
        (None, "no_connection", 2),
        ((200, b'{"choices": [{'), "malformed_reply", 1),
        ((200, b"\xff\xfe\xfd"), "malformed_reply", 1),
        ((200, [1]), "malformed_reply", 1),
        ((200, {}), "malformed_reply", 1),
        ((200, {"choices": []}), "malformed_reply", 1),
        ((200, {"choices": [{}]}), "malformed_reply", 1),
        (completion(1), "malformed_reply", 1),
    ],
)
def test_a_lasting_failure_is_counted_and_asked_again_next_time(run, server, reply, cause, tries):
    only_for_the_first(server, lambda: reply)
    assert run(max_users=3)["counts"] == {"asked": 3, "usable": 2, "unusable": {cause: 1}}
    assert list(server.asked.values()) == [tries, 1, 1]
    server.reply = lowest_item
    assert run(max_users=3)["counts"]["usable"] == 3
    assert list(server.asked.values()) == [tries + 1, 1, 1]


def test_a_slow_reply_times_out(run, server):
    only_for_the_first(server, lambda: server.ending.wait(60) and None)
    assert run(max_users=2, timeout=1.5, retries=0)["counts"]["unusable"] == {"timeout": 1}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (completion("The first \ud800 one"), "not_a_list"),
        (completion(None), "not_a_list"),
        (completion("99"), "out_of_range"),
        (completion("1", "length"), "cut_off"),
        (completion("1" + " " * 5000 + "x"), "cut_off"),
    ],
)
def test_an_unusable_answer_is_no_label_and_is_not_asked_again(run, server, tmp_path, reply, cause):
    only_for_the_first(server, lambda: reply)
    for _ in range(2):
        assert run(max_users=3)["counts"] == {"asked": 3, "usable": 2, "unusable": {cause: 1}}
    assert len(read_labels(tmp_path / "keys")) == 2 and server.asked.total() == 3


def test_nothing_is_asked_twice_across_stops_and_sample_sizes(run, titled, server, tmp_path):
    answered = []

    def until(count):
        def reply(titles):
            if len(answered) >= count:
                return 401, {}
            answered.append(titles)
            return lowest_item(titles)

        server.reply = reply

    until(15)
    run(max_users=5)
    with pytest.raises(InputError, match="HTTP 401"):
        run()
    assert len(read_labels(tmp_path / "keys")) == 5
    until(100)
    run(max_users=2, concurrency=1)
    run()
    assert len(answered) == len(set(answered)) == 2 * 40  # once more in another order
    assert read_labels(tmp_path / "keys") == expected(titled)


def test_another_model_is_asked_afresh(run, server):
    run(max_users=2)
    run(max_users=2, llm="other")
    assert list(server.asked.values()) == [2, 2]


def test_a_dead_server_stops_the_run(run, server):
    server.reply = lambda titles: (503, {})
    with pytest.raises(InputError, match=r"in a row \(http_503\)"):
        run(concurrency=1, retries=0)
    assert MOST_FAILURES_IN_A_ROW <= server.asked.total() < 40


def test_questions_that_always_fail_never_block_a_rerun(run, server):
    def every_other(titles):
        return (500, {}) if list(server.asked).index(titles) % 2 else lowest_item(titles)

    server.reply = every_other
    for _ in range(2):
        assert run(concurrency=1, retries=0)["counts"]["unusable"] == {"http_500": 20}


def test_no_usable_answer_leaves_no_folder(run, server, tmp_path):
    server.reply = lambda titles: (400, {})
    with pytest.raises(InputError, match=r"0 of 3 users are usable \(unusable: 3 http_400"):
        run(max_users=3)
    assert not (tmp_path / "keys").exists()
    server.reply = lowest_item
    assert run(max_users=3)["counts"]["usable"] == 3


@pytest.mark.parametrize(
    "answer",
    [
        lambda titles: [2],
        lambda titles: range(len(titles) - len(titles) // 2 + 1, len(titles) + 1),
        lambda titles: [4, 2, 5][: len(titles) // 2] if draw(titles) < 0.7 else lowest(titles),
    ],
    ids=["constant", "last half", "mostly the example"],
)
def test_labels_that_ignore_the_titles_are_refused_and_stay_cached(run, server, tmp_path, answer):
    server.reply = lambda titles: completion(", ".join(map(str, answer(titles))))
    dataset = random_histories(tmp_path, users=150)
    for _ in range(2):
        with pytest.raises(InputError, match="labels ignore the titles"):
            run(dataset=dataset)
        assert not (tmp_path / "keys").exists()
    assert run(dataset=dataset, max_users=8)["counts"]["usable"] == 8  # too few to judge
    with pytest.raises(InputError, match="labels ignore the titles"):
        run(dataset=dataset)
    assert len(read_labels(tmp_path / "keys")) == 8 and server.asked.total() == 150


@pytest.mark.parametrize("usable", [1, 0.4])
def test_labels_that_are_noise_are_refused_and_stay_cached(run, server, tmp_path, usable):
    server.reply = lambda titles: completion(str(1 + int(draw(titles) * len(titles) / usable)))
    dataset = random_histories(tmp_path, users=300)
    for _ in range(2):
        with pytest.raises(InputError, match="ignore the titles: shown them in another order"):
            run(dataset=dataset)
    assert not (tmp_path / "keys").exists() and server.asked.total() == 300 + 100


def test_labels_that_cannot_be_checked_are_refused(run, server):
    server.reply = lambda titles: lowest_item(titles) if len(server.asked) <= 40 else completion("")
    with pytest.raises(InputError, match="answered for only 0 users"):
        run()


def test_a_model_that_reads_only_the_titles_agrees_with_itself(run, capsys):
    run()
    assert "40 histories in another order, the model keeps 100%" in capsys.readouterr().out


def test_labels_that_favour_recent_items_pass(run, server, tmp_path, capsys):
    server.reply = lambda titles: completion(str(lowest(titles, recency=40)))
    run(dataset=random_histories(tmp_path, users=150))
    assert 20 < int(re.search(r"predicts (\d+)%", capsys.readouterr().out)[1]) < 50


def draw(titles):
    return random.Random(str(titles)).random()


def lowest(titles, recency=0):
    """The numbers of the half with the lowest titles, of which the latest counts `recency` less."""
    values = [int(title[-2:]) for title in titles] - np.linspace(0, recency, len(titles))
    return (values.argsort()[: len(titles) // 2] + 1).tolist()


def test_a_server_that_rejects_every_question_is_soon_left_alone(run, server):
    server.reply = lambda titles: (400, {})
    with pytest.raises(InputError, match="takes max_tokens and temperature=0"):
        run(concurrency=1)
    assert len(server.requests) < 20


def test_a_redirect_is_not_followed(run, server):
    server.reply = lambda titles: (307, {})
    with pytest.raises(InputError, match="HTTP 307"):
        run(max_users=1)
    assert len(server.requests) == 1


def test_concurrency_is_reached_and_not_exceeded(run, server):
    together, waiting, seen = threading.Barrier(3, timeout=30), set(), []

    def reply(titles):
        waiting.add(titles)
        together.wait()
        time.sleep(0.05)
        seen.append(len(waiting))
        waiting.remove(titles)
        return lowest_item(titles)

    server.reply = reply
    assert run(max_users=9, concurrency=3)["counts"]["usable"] == 9
    assert max(seen) == 3


def test_the_key_is_in_no_message_or_file(run, server, tmp_path, capfd, caplog):
    caplog.set_level(logging.DEBUG)
    run(max_users=2)
    server.reply = lambda titles: (401, {"error": {"message": f"Wrong key {SECRET}"}})
    with pytest.raises(InputError, match="check OPENAI_API_KEY") as refusal:
        run()
    assert refusal.value.__suppress_context__
    assert SECRET not in f"{refusal.value}{capfd.readouterr()}{caplog.text}"
    assert not files_with(SECRET, tmp_path)


def test_on_ray(ray_head, run, titled, tmp_path):
    run(actors=None, concurrency=1)
    assert read_labels(tmp_path / "keys") == expected(titled)
    assert not files_with(SECRET, tmp_path)


def files_with(text, folder):
    return [p for p in Path(folder).rglob("*") if p.is_file() and text.encode() in p.read_bytes()]


def test_the_cache_and_the_labels_can_be_on_s3(run, titled, server, bucket):
    run(out=f"{bucket}/keys", max_users=2)
    run(out=f"{bucket}/keys", max_users=4)
    labels = read_labels(f"{bucket}/keys")
    assert len(labels) == server.asked.total() == 4 and labels.items() <= expected(titled).items()


def test_a_reasoning_model_is_asked_without_what_it_rejects(run, titled, server, tmp_path):
    def reasoning(titles):
        request = server.requests[-1][2]
        for name, code in ("max_tokens", "parameter"), ("temperature", "value"):
            if name in request:
                return 400, {"error": {"param": name, "code": f"unsupported_{code}"}}
        return lowest_item(titles)

    server.reply = reasoning
    run(concurrency=1)
    assert read_labels(tmp_path / "keys") == expected(titled) and len(server.requests) == 2 * 42
    assert server.requests[-1][2]["max_completion_tokens"] > 8000
