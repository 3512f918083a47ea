"""Sets this process and its children up to run vLLM with the plugin on, and on loopback only."""

import importlib.util
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

HERE = Path(__file__).resolve().parent
MISSING = [name for name in ("vllm", "tilejit") if not importlib.util.find_spec(name)]

KEPT_VARIABLES = ("TILEJIT_BUILD_DIR", "TILEJIT_TEST_CACHE")
VARIABLES = {
    "TILEJIT_VLLM": "1",
    # Nothing leaves the machine.
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    # The engine runs in the test's process, or takes functions from it.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_ALLOW_INSECURE_SERIALIZATION": "1",
    "OMP_NUM_THREADS": "1",
}
GPU_VARIABLES = {
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # which would first be compiled, for minutes
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}
CPU_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_CPU_CI_ENV": "1",
}


def pytest_addoption(parser):
    parser.addoption("--on-gpu", action="store_true", help="run the engines on a GPU, and not on the CPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cpu") and on_gpu(item.config):
        pytest.skip("it is written for the CPU")
    if item.get_closest_marker("gpu") and not on_gpu(item.config):
        pytest.skip("it needs a GPU: use tests/vllm/run --on-gpu")


def on_gpu(config):
    return config.getoption("--on-gpu", default=False)


class SkippedModule(pytest.Module):
    def collect(self):
        pytest.skip(f"cannot import {', '.join(MISSING)}: use scripts/test --vllm")


def pytest_pycollect_makemodule(module_path, parent):
    return SkippedModule.from_parent(parent, path=module_path) if MISSING else None


def install_entry_points(folder, with_cpu_platform):
    """Those of pyproject.toml, as pip would install them, and those of engine_plugins."""
    table = (
        (HERE.parents[1] / "pyproject.toml").read_text().partition('[project.entry-points."vllm.general_plugins"]\n')
    )
    ours = table[2].partition("\n\n")[0].replace('"', "")
    info = folder / "tilejit_tests-0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: tilejit-tests\nVersion: 0\n")
    entry_points = f"[vllm.general_plugins]\n{ours}\nquick = engine_plugins:start_quickly\n"
    if with_cpu_platform:
        entry_points += "\n[vllm.platform_plugins]\ncpu_for_tests = engine_plugins:cpu_platform\n"
    (info / "entry_points.txt").write_text(entry_points)
    sys.path.append(str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(folder), str(HERE)]))


def pytest_configure(config):
    if MISSING:
        return
    scratch = tempfile.TemporaryDirectory()
    config.add_cleanup(scratch.cleanup)
    for name in [name for name in os.environ if name.startswith(("VLLM_", "TILEJIT_")) and name not in KEPT_VARIABLES]:
        del os.environ[name]
    os.environ.update(VARIABLES | (GPU_VARIABLES if on_gpu(config) else CPU_VARIABLES))
    # vLLM is installed without bytecode. Each of its processes would spend 20 s on compiling the same modules.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    for name in ("VLLM_CACHE_ROOT", "VLLM_CONFIG_ROOT", "TORCHINDUCTOR_CACHE_DIR", "HF_HOME"):
        os.environ[name] = str(Path(scratch.name, name.lower()))
    os.environ["TILEJIT_CACHE_DIR"] = os.environ.setdefault("TILEJIT_TEST_CACHE", str(Path(scratch.name, "kernels")))
    install_entry_points(Path(scratch.name, "site"), with_cpu_platform=not on_gpu(config))


@pytest.fixture(autouse=True)
def own_variables():
    """An engine sets variables that the next one would obey."""
    with mock.patch.dict(os.environ):
        yield
