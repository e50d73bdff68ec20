"""The Ray that a command starts for itself."""

import os
import re
import shutil
import signal
import subprocess
import uuid
from contextlib import suppress

import psutil
import pytest

from tests.commands.helpers import TTA4SR, read_ranks

pytestmark = pytest.mark.slow


@pytest.fixture
def marked():
    """An environment without a cluster, and a way to find every process that inherits it."""
    mark = uuid.uuid4().hex
    kept = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}

    def survivors():
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == mark:
                    found.append(process)
        return found

    return kept | {"TEST_MARK": mark, "SPT_NOENV": "1"}, survivors  # or titles overwrite environ


def evaluation(shop, out, *flags):
    return [*TTA4SR, "eval", "--dataset", shop.dataset, "--model", shop.model, "--out", out, *flags]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_it_stays_on_loopback_and_leaves_nothing(shop, tmp_path, marked):
    environment, survivors = marked
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", calls, "-o", tmp_path / "trace"]
    one_cpu = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
    command = [*strace, *evaluation(shop, tmp_path / "run", "--tta", "none")]
    # strace waits for every descendant, so a leftover process shows as a timeout.
    done = subprocess.run(
        command, env=environment | one_cpu, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert all(line.startswith("Users ranked") for line in done.stderr.splitlines()), done.stderr
    assert len(read_ranks(tmp_path / "run")) > 2000 and not survivors()

    trace = (tmp_path / "trace").read_text()
    addressed = re.findall(r'(\w+)\(\d+, .*?port=htons\((\d+)\).*?"([\d.:a-f]+)"', trace)
    outside = {call for call in addressed if not re.fullmatch(r"(::ffff:)?127\..*|::1", call[2])}
    assert len(addressed) > 20 and not outside


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)],
    ids=["Ctrl-C", "SIGTERM"],
)
def test_a_stop_leaves_no_process_and_no_output(shop, tmp_path, marked, send, number):
    environment, survivors = marked
    command = evaluation(shop, tmp_path / "run", "--tta", "tnoise:m=200", "--seeds", "100")
    with subprocess.Popen(
        command,
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # `make test &` ignores it
    ) as process:
        assert process.stderr.readline().startswith("Users ranked")
        assert len(survivors()) > 3
        send(process.pid, number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert not survivors() and not (tmp_path / "run").exists()
