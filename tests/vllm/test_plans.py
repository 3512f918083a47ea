"""Nothing is compiled while serving. On a GPU, a problem's first call makes its plan."""

import json
import os
import subprocess
import sys

import pytest
from checkpoints import EXPERTS, written
from engines import engine, log_probabilities, summary
from tilejit import _calls, _library

FAKES = _library.NATIVE / "tests" / "fakes"
# What `_plans.Plan` does, without PyTorch, which would not take the fake driver.
PLAN = """
import ctypes, json, sys
from tilejit._library import OPERATIONS, ContextOptions, PlanOptions, check, library
context = ctypes.c_void_p()
check(library.tilejit_context_create(ContextOptions(), context))
for operation, problem in json.load(sys.stdin):
    check(OPERATIONS[operation].plan(context, bytes.fromhex(problem), PlanOptions(), ctypes.c_void_p()))
"""


@pytest.fixture
def problems(monkeypatch):
    """The operation and problem of each call."""
    seen, run = set(), _calls._Call.__call__

    def note(call, tensors):
        name = next(name for name, operation in _library.OPERATIONS.items() if operation is call.operation)
        seen.add((name, call.problem.hex()))
        return run(call, tensors)

    monkeypatch.setattr(_calls._Call, "__call__", note)
    return seen


@pytest.mark.parametrize("name", ["modelopt-nvfp4", "fp8-static", "fp8-block", "compressed-int4-zeros", "awq"])
def test_serving_needs_no_problem_that_loading_did_not_plan(name, problems, tmp_path):
    checkpoint = written(tmp_path, name, **EXPERTS)
    with engine(checkpoint) as llm:
        at_load = set(problems)
        problems.clear()
        for tokens in (2, 5):
            log_probabilities(llm, checkpoint.ids[:, :tokens])
        assert f"Planning {len(problems)} problems" in summary(llm)
    assert problems <= at_load


@pytest.mark.skipif(not (FAKES / "libhollow_nvrtc.so").exists(), reason="the fake driver and NVRTC are not built")
@pytest.mark.parametrize("name", ["modelopt-nvfp4", "fp8-block", "awq"])
def test_a_warmed_recording_serves_with_no_compiler(name, problems, tmp_path):
    """The steps of docs/deploying.md, with the problems of an engine's start and a driver that runs nothing."""
    with engine(written(tmp_path / "model", name, **EXPERTS)):
        pass
    workload, hollow = str(tmp_path / "server.yaml"), str(FAKES / "libhollow_nvrtc.so")

    def run(command, cache, nvrtc, **more):
        variables = {"LD_LIBRARY_PATH": str(FAKES), "TILEJIT_CACHE_DIR": str(tmp_path / cache), "TILEJIT_NVRTC": nvrtc}
        options = {"input": json.dumps(list(problems)), "env": os.environ | variables | more}
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    start = [sys.executable, "-c", PLAN]
    assert "tilejit warm" in run(start, "image", "none").stderr
    for step in (
        run(start, "recording", hollow, TILEJIT_RECORD=workload),
        run([_library.NATIVE / "tilejit", "warm", workload, "--gpu", "h100"], "image", hollow),
        run(start, "image", "none"),
    ):
        assert step.returncode == 0, step.stderr
    assert step.stderr == ""
