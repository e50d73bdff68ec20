"""What `log-model` uploads, when the served alias moves, and what a server refuses."""

import os
import re
import shlex
import sys
import uuid
from importlib.metadata import version
from pathlib import Path

import mlflow
import pandas as pd
import pytest
import requests
from packaging.requirements import Requirement

import tta4sr
from tests import toy
from tests.commands.helpers import ROOT
from tests.conftest import free_port, serving
from tta4sr.tracking.tracker import Tracker

OPERATOR = """import tta4sr
{}

@tta4sr.operator
def latest(batch):
    return tta4sr.Views(batch.items[..., -2:])
"""


@pytest.fixture
def model(tmp_path):
    toy.model(ids=[str(n) for n in range(toy.ITEMS)]).save(folder := str(tmp_path / "model"), {})
    return folder


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("recorded", [[], ["__init__.py", "words.txt", ".hidden"]])
def test_only_code_and_installed_files_are_uploaded(model, tmp_path, monkeypatch, recorded):
    name = f"own_{uuid.uuid4().hex}"
    strays = ".env", ".hidden", ".venv/site.py", "exports/users.csv", "words.txt"
    write(tmp_path / name, {"__init__.py": OPERATOR.format("")} | dict.fromkeys(strays, ""))
    write(tmp_path, {"own-1.dist-info/RECORD": "".join(f"{name}/{f},,\n" for f in recorded)})
    monkeypatch.syspath_prepend(tmp_path)
    uri = tta4sr.log_model(model=model, policy=f"{name}.latest")
    logged = Path(mlflow.artifacts.download_artifacts(uri, dst_path=tmp_path / "logged"))
    shipped = {file.name for file in (logged / "code" / name).rglob("*")}
    assert shipped == ({"__init__.py", "words.txt"} if recorded else {"__init__.py"})

    pins = map(Requirement, (logged / "requirements.txt").read_text().split())
    (numba,) = [pin.specifier for pin in pins if pin.name == "numba"]
    assert version("numba") in numba and "0.61.0" not in numba


def test_a_loaded_model_refuses_unknown_fields_and_other_models_do_not(model, tmp_path):
    served = mlflow.pyfunc.load_model(tta4sr.log_model(model=model))
    with pytest.raises(mlflow.MlflowException, match="unknown field 'deny'"):
        served.predict(pd.DataFrame({"history": [["1"]], "deny": [["2"]]}))

    class Other:
        def predict(self, data):
            return data

    other = mlflow.pyfunc.PyFuncModel(mlflow.models.Model(), Other())
    assert other.predict({"deny": 1}) == {"deny": 1}


@pytest.mark.slow
def test_the_alias_moves_only_to_a_version_that_answers(model, tmp_path, monkeypatch, capsys):
    name, client = uuid.uuid4().hex, mlflow.MlflowClient()
    tta4sr.log_model(model=model, register_as=name)
    serve = shlex.split(capsys.readouterr().out.partition("Serve it:")[2])

    # An import that `log-model` cannot follow, so the logged copy lacks a module.
    hidden = f"__import__('helper_{name}')"
    write(tmp_path, {f"own_{name}.py": OPERATOR.format(hidden), f"helper_{name}.py": ""})
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tta4sr.InputError, match=f"smoke test.*helper_{name}"):
        tta4sr.log_model(model=model, policy=f"own_{name}.latest", register_as=name)
    (only,) = client.search_model_versions(f"name = '{name}'")
    assert client.get_model_version_by_alias(name, "served").version == only.version

    assert serve[0] == "MLFLOW_DISABLE_TELEMETRY=true" and serve[-1] == f"models:/{name}@served"
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    url = f"http://127.0.0.1:{(port := free_port())}"
    with serving(["env", *serve, "--host=127.0.0.1", f"--port={port}"], f"{url}/ping"):
        check_fields(f"{url}/invocations")


def check_fields(url):
    plain, denied = {"history": ["1"]}, {"history": ["1"], "deny": ["2"]}
    for form in "dataframe_records", "instances", "inputs":
        assert requests.post(url, json={form: [plain], "params": {"top": 2}}).ok
    for body, named in (
        ({"dataframe_records": [plain, denied]}, "field 'deny'"),
        ({"dataframe_split": {"columns": [*denied], "data": [[*denied.values()]]}}, "field 'deny'"),
        ({"instances": [denied]}, "field 'deny'"),
        ({"inputs": [denied]}, "field 'deny'"),
        ({"inputs": denied}, "field 'deny'"),
        ({"dataframe_records": [plain], "params": {"keep_seen": True}}, "param 'keep_seen'"),
    ):
        answer = requests.post(url, json=body)
        assert answer.status_code == 400 and f"unknown {named}" in answer.json()["message"]


def test_every_mlflow_command_that_we_give_has_its_telemetry_off():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    blocks = [b for page in pages for b in page.read_text().split("```")[1::2]]
    commands = re.findall(r".*\bmlflow (?:ui|server|models|artifacts)\b", "\n".join(blocks))
    assert commands and "mlflow ui" in (printed := Tracker().summary())
    assert [
        line for line in [*commands, printed] if "MLFLOW_DISABLE_TELEMETRY=true" not in line
    ] == []
