"""benchmarks/costs/collect.c. Under the fake driver no kernel runs, so there every tile fails."""

import csv
import os
import subprocess
from pathlib import Path

import pytest

PROBLEMS = Path(__file__).resolve().parents[2] / "benchmarks" / "costs" / "problems.yaml"
PRODUCT = ["a=bf16", "b=nvfp4", "m=3..40", "n=2048", "k=2048"]
QUANTIZER = ["op=quantize", "a=bf16", "to=mxfp4", "m=1..4", "k=256"]


@pytest.fixture
def output(tmp_path):
    return tmp_path / "timings.csv"


@pytest.fixture
def collect(tilejit, output, tmp_path):
    def run(*arguments, status, **variables):
        command = [tilejit.path.parent / "benchmarks" / "collect_timings", *arguments, "-o", output]
        env = {**os.environ, "TMPDIR": str(tmp_path), **variables}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr

    return run


@pytest.fixture
def fake_gpu(fakes, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(fakes), prepend=":")
    monkeypatch.setenv("TILEJIT_NVRTC", str(fakes / "libhollow_nvrtc.so"))


def rows_of(path):
    return list(csv.DictReader(line for line in path.read_text().splitlines() if not line.startswith("#")))


def problems_of(path):
    return [dict(word.split("=") for word in row["problem"].split()) for row in rows_of(path) if row["problem"]]


def test_the_file_names_the_card_and_its_profile(collect, fake_gpu, output):
    collect(*PRODUCT, "--dry-run", "--problems=1", status=0)
    assert output.read_text().startswith("# device: Fake H100\n# profile: h100\n")


def test_sizes_follow_the_seed_and_keep_to_their_ranges(collect, fake_gpu, output):
    drawn = []
    for seed in (1, 1, 2):
        output.unlink(missing_ok=True)
        collect(*PRODUCT, "--dry-run", "--problems=30", f"--seed={seed}", status=0)
        drawn.append([(int(problem["m"]), int(problem["n"]), int(problem["k"])) for problem in problems_of(output)])
    assert drawn[0] == drawn[1] != drawn[2]
    assert all(3 <= m <= 40 and 128 <= n <= 2048 and 128 <= k <= 2048 for m, n, k in drawn[0])
    assert any(n % 128 for _, n, _ in drawn[0])


def test_the_workload_has_every_format_on_each_side_that_takes_it(tilejit, collect, fake_gpu, output):
    collect(PROBLEMS, "--dry-run", "--problems=100", status=0)
    products = [problem for problem in problems_of(output) if problem["op"] == "gemm"]
    drawn = {(problem.get("quantize_a", problem["a"]), problem["b"]) for problem in products}
    formats = tilejit("emit", "a=?", status=2).stderr.partition("one of: ")[2].strip(".\n").split(", ")

    def is_pair(a, b):
        return not tilejit("emit", f"a={a}", f"b={b}", "m=1", "n=256", "k=256", "--gpu", "h100", status=None).returncode

    pairs = {(a, b) for a in formats for b in formats if is_pair(a, b)}
    assert {a for a, _ in drawn} == {a for a, _ in pairs}
    assert {b for _, b in drawn} == {b for _, b in pairs}


def test_a_wrong_tile_gets_no_time_and_the_run_goes_on(collect, fake_gpu, output):
    messages = collect(*QUANTIZER, "--problems=2", status=1)
    assert "differ from the CPU's" in messages and "no tile was timed" in messages
    assert len(problems_of(output)) == 2
    assert {row["us"] for row in rows_of(output)} == {""}


def test_the_run_goes_on_after_a_fault(collect, fake_gpu, output):
    messages = collect(*QUANTIZER, "--problems=2", status=1, FAKE_CUDA_FAIL="cuStreamSynchronize:700")
    assert messages.count("cuStreamSynchronize") == len(rows_of(output))
    assert len(problems_of(output)) == 2


def test_a_run_in_which_everything_fails_gives_up(collect, fake_gpu, output):
    collect(*PRODUCT, "--problems=50", status=1, FAKE_CUDA_FAIL="cuMemAlloc:2")
    assert 100 <= len(rows_of(output)) < 124


def test_a_spent_budget_leaves_a_file_with_its_columns(collect, fake_gpu, output):
    collect(*PRODUCT, "--budget=0", "--problems=5", status=1)
    assert output.read_text().splitlines()[-1].startswith("problem,kernel,BLOCK_M,")


def test_earlier_timings_are_not_replaced(collect, fake_gpu, output):
    output.write_text("earlier")
    assert "File exists" in collect(*PRODUCT, "--dry-run", "--problems=1", status=1)
    assert output.read_text() == "earlier"


def test_without_a_gpu_no_file_is_made(collect, fake_gpu, output):
    assert "cuInit" in collect(*PRODUCT, status=1, FAKE_CUDA_FAIL="cuInit:100")
    assert not output.exists()


def test_every_tile_gets_a_time_on_a_gpu(collect, gpu, output):
    collect(*QUANTIZER, "--problems=2", status=0)
    assert len(problems_of(output)) == 2
    assert all(float(row["us"]) > 0 for row in rows_of(output))
