"""Rules about the source that no linter holds."""

import ast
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


def patches_in(source):
    """What this code assigns, or hands to `setattr`, in a module or in another's private parts."""
    nodes = list(ast.walk(ast.parse(source)))
    imports = [node for node in nodes if isinstance(node, ast.alias)]
    modules = {(name.asname or name.name).partition(".")[0] for name in imports}
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            owner = (target := ast.unparse(node)).partition(".")[0]
            if owner in modules or (owner != "self" and "._" in target):
                yield target
        elif isinstance(node, ast.Call):
            words = [ast.unparse(one) for one in (node.func, *node.args)]
            if "setattr" in words:
                yield ".".join(words[words.index("setattr") + 1 :][:2]).replace("'", "")


def test_ray_is_patched_only_for_loopback_ctrl_c_and_its_log():
    """Each one can break with a new release of Ray."""
    files = (ROOT / "tta4sr/execution").rglob("*.py")
    assert {patch for file in files for patch in patches_in(file.read_text())} == {
        "ray_constants.ENABLE_RAY_CLUSTER",
        "trainer._register_sigint_handler",
        "logger.handlers",
        "logger.propagate",
    }
    assert not files_with("unittest")


def test_the_code_digest_follows_any_edit_and_not_the_folder(tmp_path):
    def digest(folder):
        program = "from tta4sr.core.plugins import code_digest; print(code_digest())"
        return subprocess.check_output([sys.executable, "-c", program], cwd=folder)

    shutil.copytree(ROOT / "tta4sr", tmp_path / "tta4sr")
    assert digest(tmp_path) == digest(ROOT)
    with (tmp_path / "tta4sr/inference/ranking.py").open("a") as file:
        file.write("FIXED = True\n")
    assert digest(tmp_path) != digest(ROOT)
