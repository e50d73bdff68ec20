"""The second process that records runs, in a program that has not imported MLflow."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys, psutil
from tta4sr import InputError
from tta4sr.tracking.recorder import recorder

with recorder() as record:
    try:
        record("missing")
    except InputError as error:
        print(error)
    (child,) = psutil.Process().children()
    child.kill()
    print(record("missing"))
with recorder():
    pass
print("mlflow" in sys.modules, psutil.Process().children())
"""


@pytest.mark.slow
def test_its_errors_and_its_death_are_reported_and_no_process_is_left(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True)
    refused, died, left = output.splitlines()
    assert "missing" in refused
    assert "died" in died and "is_recorded=False" in died
    assert left == "False []"
