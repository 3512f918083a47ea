"""Turning the plugin on, and releases of vLLM that it does not know."""

import os
import re
import subprocess
import sys

import pytest
import tilejit
import vllm.envs
from checkpoints import ROOT
from engines import plugin_log
from tilejit.vllm import _plugin, _release, register
from vllm.model_executor.model_loader import utils as loader

LOAD_ENTRY_POINT = """
import sys
from importlib.metadata import entry_points
entry_points(group="vllm.general_plugins")["tilejit"].load()()
print(*sorted(name for name in sys.modules if name.startswith(("tilejit", "torch", "vllm"))))
"""


@pytest.mark.parametrize("switch", [None, "0", "true"])
def test_off_it_loads_neither_the_library_nor_vllm_nor_pytorch(switch):
    variables = {name: value for name, value in os.environ.items() if name != "TILEJIT_VLLM"}
    variables |= {"TILEJIT_VLLM": switch} if switch else {}
    done = subprocess.run(
        [sys.executable, "-c", LOAD_ENTRY_POINT], env=variables, capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["tilejit", "tilejit.vllm"]
    assert ("only 1 turns the plugin on" in done.stderr) == (switch == "true")


@pytest.fixture
def not_yet_installed(monkeypatch):
    register()
    monkeypatch.setattr(_plugin, "install", _plugin.install.__wrapped__)


@pytest.mark.usefixtures("not_yet_installed")
def test_an_unknown_precision_is_refused(monkeypatch):
    monkeypatch.setenv("TILEJIT_PRECISION", "quick")
    with pytest.raises(ValueError, match="TILEJIT_PRECISION: 'quick' is not one of full, fast"):
        register()


@pytest.mark.usefixtures("not_yet_installed")
@pytest.mark.parametrize(
    ("version", "warns"), [("0.35.0", False), ("0.35.2+cu129", False), ("0.36.0", True), ("1.35.0", True)]
)
def test_an_untested_release_gets_a_warning(version, warns, monkeypatch):
    monkeypatch.setattr(_release, "installed", lambda: version)
    with plugin_log() as lines:
        register()
    assert lines == [f"tilejit is tested with vLLM 0.35, and this is {version}. Check the model's output."] * warns


@pytest.mark.usefixtures("not_yet_installed")
@pytest.mark.parametrize(
    "hook", ["vllm.model_executor.utils.retire_parameter", f"{loader.__name__}.get_model_architecture"]
)
def test_a_hook_that_has_moved_is_named(hook, monkeypatch):
    monkeypatch.delattr(hook)
    monkeypatch.delitem(sys.modules, "tilejit.vllm._hooks")
    monkeypatch.delattr("tilejit.vllm._hooks")
    with pytest.raises(tilejit.Error, match=rf"TILEJIT_VLLM: vLLM 0\.35.* lacks .*{hook.rpartition('.')[2]}.* unset"):
        register()


def test_without_vllm_the_error_says_to_install_it():
    """`-S` hides every installed package."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", "import tilejit.vllm; tilejit.vllm.register()"],
        env=os.environ | {"PYTHONPATH": str(ROOT / "python")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert re.search(r"Error: TILEJIT_VLLM: vLLM cannot be imported .* Install vLLM", done.stderr.splitlines()[-1])


def test_the_key_of_the_compile_cache_has_the_version():
    """Without the plugin it has no such entry, so neither finds the other's graphs."""
    register()
    assert vllm.envs.compile_factors()["TILEJIT_VLLM"] == f"1 {tilejit.__version__}"


def test_the_extra_names_the_release_that_is_tested():
    major, minor = _release.TESTED.split(".")
    assert f'vllm = ["vllm>={major}.{minor},<{major}.{int(minor) + 1}"]' in (ROOT / "pyproject.toml").read_text()
    assert _release.warning() is None


def test_only_one_module_imports_vllm():
    sources = (ROOT / "python" / "tilejit").rglob("*.py")
    lines = [(path.name, line.lstrip()) for path in sources for line in path.read_text().splitlines()]
    assert {name for name, line in lines if line.startswith(("from vllm", "import vllm"))} == {"_hooks.py"}
