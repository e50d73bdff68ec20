"""OpenAI's key goes only to the server that it is for."""

import pytest

from tests.key_interactions.conftest import chat_server
from tta4sr import InputError, keys
from tta4sr.paper.key_interactions.llm import OPENAI_KEY, OWN_KEY, key_variable


@pytest.fixture
def ask(titled, server, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv(OWN_KEY, raising=False)
    for variable in OPENAI_KEY, "OPENAI_ADMIN_KEY":
        monkeypatch.setenv(variable, "sk-openai")
    given = {"dataset": titled.dataset, "llm": "chat", "max_users": 1, "actors": 0}

    def authorization():
        keys(**given, endpoint=server.url, out=tmp_path / f"keys-{len(server.requests)}")
        return server.requests[-1][1]

    return authorization


def test_another_server_gets_only_its_own_key(ask, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer sk-openai")
    assert ask() == "Bearer none"
    monkeypatch.setenv(OWN_KEY, "its-own")
    assert ask() == "Bearer its-own"


def test_a_refusal_names_the_variable_to_set(ask, server):
    server.reply = lambda titles: (401, {})
    with pytest.raises(InputError, match=f"check {OWN_KEY}"):
        ask()


def test_a_key_for_loopback_does_not_pass_through_a_proxy(ask, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with chat_server() as proxy:
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        assert ask() == "Bearer sk-openai" and not proxy.requests


@pytest.mark.parametrize(
    ("base_url", "endpoint", "variable"),
    [
        ("", "https://api.openai.com/v1", OPENAI_KEY),
        ("", "https://API.openai.com:443/v1/", OPENAI_KEY),
        ("", "http://api.openai.com/v1", OWN_KEY),
        ("", "https://api.openai.com.example/v1", OWN_KEY),
        ("", "http://127.0.0.1:8000/v1", OWN_KEY),
        ("https://llm.example/v1", "https://llm.example/v1", OPENAI_KEY),
        ("https://llm.example/v1", "https://llm.example:8443/v1", OWN_KEY),
        ("https://llm.example/v1", "https://api.openai.com/v1", OWN_KEY),
        ("http://llm.example/v1", "http://llm.example/v1", OWN_KEY),
        ("http://[::1]:8000/v1", "http://[::1]:8000/v1", OPENAI_KEY),
        ("http://[", "https://api.openai.com/v1", OWN_KEY),
    ],
)
def test_which_key_an_endpoint_gets(monkeypatch, base_url, endpoint, variable):
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    assert key_variable(endpoint) == variable  # nothing is sent
