"""benchmarks/peers.py, whose table is only as good as its reference and its handling of peers that fail."""

import importlib
import json
import multiprocessing
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
LAYER = ("moe", "bf16", "mxfp4", "bf16", 5, 128, 96, 4, 2)


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return lambda name: importlib.import_module(f"harness.{name}")


@pytest.mark.parametrize(
    "words",
    [
        ("gemm", "bf16", "nvfp4", "bf16", 3, 40, 96),
        ("gemm", "nvfp4", "nvfp4", "f16", 3, 40, 96),
        ("gemm", "fp8-row", "mxfp4", "bf16", 3, 40, 96),
        ("gemm", "fp8-row", "fp8-row", "bf16", 3, 40, 96),
        ("gemm", "fp8-group", "fp8-block", "bf16", 3, 200, 272),
        ("gemm", "fp8-tensor", "fp8-group", "bf16", 3, 40, 272),
        ("gemm", "mxfp8", "fp8-tensor", "bf16", 3, 40, 96),
        ("gemm", "bf16", "mxfp8", "bf16", 3, 40, 96),
        ("gemm", "bf16", "int4", "bf16", 3, 40, 256, 0, 0, "none", 128),
        ("gemm", "f16", "int4", "f16", 3, 40, 96, 0, 0, "none", 32, True, "f16"),
        ("moe", "bf16", "int4", *LAYER[3:], "swiglu", 32, True),
        ("moe", "bf16", "fp8-block", *LAYER[3:], "swiglu"),
        (*LAYER, "swiglu"),
        (*LAYER, "swiglu-oss"),
    ],
)
def test_the_reference_agrees_with_the_library(harness, device, words):
    case = harness("cases").random_case(harness("problems").Problem(*words), device)
    out, reference = harness("contenders.tilejit").load(case.copy(), {})(), case.reference()
    assert (out.double() - reference).norm() < 2**-7 * reference.norm()


def test_a_workload_keeps_its_group_size_and_zero_points(harness):
    problems = harness("problems")
    [mapping] = problems.read_workload(["a=f16", "b=int4", "group_size=32", "zeros=yes", "m=1", "n=64", "k=256"])
    b = harness("cases").random_case(problems.problem_of(mapping), "cpu").b
    assert b.scale.shape == b.zero.shape == (64, 8)


@pytest.mark.parametrize("words", ["b=nvfp4", "b=int4", "b=mxfp4 op=moe groups=4 top_k=2"])
def test_a_fast_problem_is_rounded_and_held_to_the_bound_of_fast_ones(harness, words):
    problems, tasks = harness("problems"), harness("tasks")
    [mapping] = problems.read_workload(["a=bf16", "precision=fast", "m=32", "n=256", "k=256", *words.split()])
    case = harness("cases").random_case(problems.problem_of(mapping), "cpu")
    out, reference = harness("contenders.tilejit").load(case, {})(), case.reference()
    assert tasks.MOST_ERROR < (out.double() - reference).norm() / reference.norm() < tasks.most_error(case.problem)
    assert tasks.most_error(case.problem._replace(precision="full")) == tasks.MOST_ERROR


@pytest.mark.parametrize(
    "pair", ["fp8-tensor fp8-tensor", "fp8-tensor fp8-row", "fp8-group fp8-group", "fp8-group fp8-block"]
)
def test_scaled_mm_gets_each_kind_of_scales_in_its_own_layout(harness, cuda, pair):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("it has block scales only on Hopper")
    problem = harness("problems").Problem("gemm", *pair.split(), "bf16", 3, 256, 640)
    case, scaled_mm = harness("cases").random_case(problem), harness("contenders.scaled_mm")
    out, reference = scaled_mm.load(case, scaled_mm.settings(problem)[0])(), case.reference()
    assert (out.double() - reference).norm() < 2**-7 * reference.norm()


def test_a_worker_reports_each_failure_and_goes_on(harness):
    module, layer = harness("worker"), harness("problems").Problem(*LAYER, "swiglu")

    def status(name):
        with pytest.raises(module.Failure) as caught:
            worker.run("settings", name, layer)
        return caught.value.status

    others = set(multiprocessing.active_children())
    with closing(module.Worker(timeout=120)) as worker:
        assert (status("absent"), status("cublas")) == ("missing", "unsupported")
        [process] = set(multiprocessing.active_children()) - others
        process.kill()
        assert status("tilejit") == "failed"
        assert worker.run("settings", "tilejit", layer) == [{}]


def peers(*words):
    command = [sys.executable, BENCHMARKS / "peers.py", *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("m=1..4", "list the sizes"),
        ("m=1 batch=2", "with batch"),
        ("m=1 op=moe groups=4 top_k=2 epilogue=geglu", "swiglu and swiglu-oss alone"),
    ],
)
def test_a_problem_that_peers_do_not_share_is_named(words, cause):
    result = peers("a=bf16", "b=nvfp4", "n=256", "k=256", *words.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_a_line_has_a_time_or_a_reason_for_each_contender(cuda, tmp_path):
    result = peers("a=bf16", "b=mxfp4", "m=3", "n=4096", "k=4096", "--jobs=4", "-o", tmp_path / "lines.json")
    assert result.returncode == 0, result.stderr
    results = json.loads((tmp_path / "lines.json").read_text())["results"]
    assert results["tilejit"]["error"] < 2**-8 and results["cublas"]["error"] < 2**-8
    assert all(("us" in each) != ("reason" in each) for each in results.values())
