"""Rules about the source that no linter holds."""

import re
import shutil
import subprocess
import sys

from tests.commands.helpers import ROOT


def files_with(pattern):
    files = (ROOT / "tta4sr").rglob("*.py")
    return [file.name for file in files if re.search(pattern, file.read_text())]


def test_rays_private_api_is_in_one_file():
    private = r"\bray(\.\w+)*\.(_|autoscaler|core|experimental)"
    assert files_with(private) == ["private_api.py"]


def test_the_source_patches_nothing_with_mocks():
    assert not files_with("unittest")


def test_the_code_digest_follows_any_edit_and_not_the_folder(tmp_path):
    def digest(folder):
        program = "from tta4sr.core.code_digest import code_digest; print(code_digest())"
        return subprocess.check_output([sys.executable, "-c", program], cwd=folder)

    shutil.copytree(ROOT / "tta4sr", tmp_path / "tta4sr")
    assert digest(tmp_path) == digest(ROOT)
    with (tmp_path / "tta4sr/inference/ranking.py").open("a") as file:
        file.write("FIXED = True\n")
    assert digest(tmp_path) != digest(ROOT)
