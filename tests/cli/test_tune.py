"""`bench` and `tune`. Under the fake driver no kernel runs, so there every result is wrong."""

import json
import os
import signal
import subprocess

import pytest

LAYER = ["a=bf16", "b=nvfp4", "n=1000", "k=2048"]
QUANTIZER = ["op=quantize", "a=bf16", "to=mxfp4", "k=64"]
TILE = {"kernel": "mma", "BLOCK_M": 32, "BLOCK_N": 64, "BLOCK_K": 128, "stages": 2, "warps": 4}


@pytest.fixture
def fake_gpu(fakes, monkeypatch, tmp_path):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{fakes}:{os.environ.get('LD_LIBRARY_PATH', '')}")
    monkeypatch.setenv("TILEJIT_CUBLAS", "none")
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def write_records(path, rows, **changes):
    problem = {"op": "quantize", "a": "bf16", "to": "mxfp4", "k": 64}
    record = {"gpu": "h100", "tile": {"kernel": "quantize"}, "us": 2.0, "default_us": 3.0, "kernels": 3, **changes}
    path.write_text(json.dumps({"version": 1, "records": [{**record, "problem": {**problem, "m": m}} for m in rows]}))
    return path


def rows_of(lines):
    return [line["problem"]["m"] for line in lines]


@pytest.mark.parametrize("command", ["bench", "tune"])
def test_without_a_gpu_the_status_is_3(tilejit, fake_gpu, command):
    done = tilejit(command, *LAYER, "m=1", status=3, env={"FAKE_CUDA_FAIL": "cuInit:100"})
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bench", *LAYER, "m=0"], "nothing to time"),
        (["tune", *LAYER, "m=1", "--shard", "3/2"], "--shard"),
        (["tune", *LAYER, "m=1", "--shard", "1"], "--shard"),
        (["tune", *LAYER, "m=1", "--budget", "-1"], "--budget"),
        (["tune", *LAYER, "m=1", "--space", "no-such.yaml"], "no-such.yaml"),
    ],
)
def test_bad_usage_is_refused_before_a_gpu_is_needed(tilejit, arguments, cause):
    assert cause in tilejit(*arguments, status=2).stderr


def test_bench_gives_a_wrong_result_no_time_and_goes_on(tilejit, fake_gpu):
    lines = tilejit.json("bench", *QUANTIZER, "m=1,2", status=1)
    assert rows_of(lines) == [1, 2]
    assert all(line["us"] is None and "differ" in line["failure"] and line["gpu"] == "Fake H100" for line in lines)


def test_what_cannot_be_timed_is_passed_over_among_other_problems(tilejit, fake_gpu, tmp_path):
    """A recorded workload has whatever a program planned."""
    path = tmp_path / "recording.yaml"
    path.write_text(
        "problems:\n- {op: dequantize, a: bf16, to: mxfp4, m: 1.., k: 64}\n- {a: bf16, b: nvfp4, m: 1, n: 0, k: 64}\n"
        "- {op: quantize, a: bf16, to: mxfp4, m: 7, k: 64}\n"
    )
    for command in (["bench"], ["tune", "--top", "1"]):
        done = tilejit(*command, path, "--json", status=1)
        assert set(rows_of(map(json.loads, done.stdout.splitlines()))) == {7}
        assert done.stderr.count("passing over") == 2


def test_bench_goes_on_after_a_fault(tilejit, fake_gpu):
    lines = tilejit.json("bench", *QUANTIZER, "m=1,2", status=1, env={"FAKE_CUDA_FAIL": "cuStreamSynchronize:700"})
    assert ["cuStreamSynchronize" in line["failure"] for line in lines] == [True, True]


def test_a_range_stands_for_the_ends_of_the_ladder(tilejit, fake_gpu):
    assert rows_of(tilejit.json("bench", *QUANTIZER, "m=2..40", status=1)) == [4, 8, 16, 24, 32, 40]
    assert rows_of(tilejit.json("bench", *QUANTIZER, "m=3000..", status=1)) == [3072, 3584, 4096, 5120, 6144, 8192]


def test_an_illegal_tile_is_refused_with_its_line(tilejit, fake_gpu, tmp_path):
    (tmp_path / "tile.yaml").write_text("kernel: mma\nBLOCK_M: 33\n")
    assert "tile.yaml:2" in tilejit("bench", *LAYER, "m=1", "--tile", tmp_path / "tile.yaml", status=2).stderr


def test_tune_stores_no_wrong_candidate_and_leaves_no_kernel_behind(tilejit, fake_gpu, tmp_path, cache_dir):
    done = tilejit("tune", *QUANTIZER, "m=1", "--top", 3, "--all", "-o", tmp_path / "out.yaml", status=1)
    *candidates, verdict = map(json.loads, done.stdout.splitlines())
    assert len(candidates) == verdict["tried"] == verdict["failed"] >= 3
    assert all(line["candidate"] and line["estimated_us"] > 0 and line["failure"] for line in candidates)
    assert "problem" not in (tmp_path / "out.yaml").read_text()
    assert not [path for path in cache_dir.rglob("*") if path.is_file()]
    assert not list(tmp_path.glob("tilejit-tune-*"))


def test_tune_goes_on_from_its_file_and_copies_that_to_the_cache(tilejit, fake_gpu, tmp_path):
    out = write_records(tmp_path / "out.yaml", [1])
    first, second = tilejit.json("tune", *QUANTIZER, "m=1,2", "--top", 0, "-o", out, status=1)
    assert (first["resumed"], first["us"], first["default_us"], second["resumed"]) == (True, 2.0, 3.0, False)
    [cached] = tilejit.json("tune", *QUANTIZER, "m=1", "-o", tmp_path / "other.yaml")
    assert cached["resumed"]
    assert "m: 1" in (tmp_path / "other.yaml").read_text()


@pytest.mark.parametrize(
    ("changes", "options"),
    [({}, ["--again"]), ({"gpu": "h200"}, []), ({"kernels": None}, []), ({"kernels": 1}, []), ({"us": None}, [])],
)
def test_tune_does_not_go_on_from_a_record_that_does_not_hold(tilejit, fake_gpu, tmp_path, changes, options):
    out = write_records(tmp_path / "out.yaml", [1], **changes)
    [line] = tilejit.json("tune", *QUANTIZER, "m=1", "--top", 0, "-o", out, *options, status=1)
    assert not line["resumed"]


@pytest.mark.parametrize("first", [0, 1])
def test_shards_take_each_problem_once(tilejit, fake_gpu, tmp_path, first):
    out = write_records(tmp_path / "out.yaml", range(1, 8))
    work = [*QUANTIZER, "m=1,2,3,2,4,5,6,7", "-o", out]
    shards = [rows_of(tilejit.json("tune", *work, "--shard", f"{first + i}/3")) for i in range(3)]
    assert sorted(shards) == [[1, 4, 7], [2, 5], [3, 6]]


def test_a_spent_budget_says_what_is_left(tilejit, fake_gpu):
    assert "2 problems left" in tilejit("tune", *LAYER, "m=1,2", "--budget", 0.001).stderr


def test_a_damaged_output_file_is_refused_and_kept(tilejit, fake_gpu, tmp_path):
    (tmp_path / "out.yaml").write_text("records: [")
    tilejit("tune", *LAYER, "m=1", "-o", tmp_path / "out.yaml", status=2)
    assert (tmp_path / "out.yaml").read_text() == "records: ["


def test_results_that_could_not_be_kept_are_not_searched_for(tilejit, fake_gpu, tmp_path):
    (tmp_path / "file").touch()
    done = tilejit("tune", *LAYER, "m=1", "--json", status=1, env={"TILEJIT_CACHE_DIR": tmp_path / "file" / "cache"})
    assert "-o FILE" in done.stderr
    assert done.stdout == ""


def test_an_interrupted_tuner_removes_its_temporary_kernels(tilejit, fake_gpu, tmp_path):
    command = [tilejit.path, "tune", *QUANTIZER, "m=1..4096", "batch=1,2,3,4,5,6,7,8,9", "--all"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as tuner:
        tuner.stdout.readline()
        tuner.send_signal(signal.SIGTERM)
        tuner.stdout.read()
    assert tuner.returncode == -signal.SIGTERM
    assert not list(tmp_path.glob("tilejit-tune-*"))


def test_gpu_bench_reports_times_and_a_second_process_never_loads_nvrtc(tilejit, gpu):
    work = ["bench", *LAYER, "m=16", "--no-cublas", "--json"]
    first = tilejit(*work, env={"TILEJIT_LOG": "info", "LD_DEBUG": "files"})
    assert "compiled" in first.stderr
    assert "libnvrtc" in first.stderr
    second = tilejit(*work, env={"TILEJIT_LOG": "info", "LD_DEBUG": "files"})
    assert "compiled" not in second.stderr
    assert "libnvrtc" not in second.stderr
    line = json.loads(second.stdout)
    assert line["us"] > 0
    assert line["floor_us"] > 0
    assert line["after_us"] > 0
    assert 0 < line["error"] <= 2**-8 + 2**-11


def test_gpu_bench_says_what_cublas_computes_for_groups(tilejit, gpu):
    (line,) = tilejit.json("bench", "a=bf16", "b=nvfp4", "groups=4", "m=32", "n=256", "k=256")
    if line["cublas_us"] is None:
        pytest.skip("there is no cuBLAS")
    assert "one dense bf16 product" in line["cublas_work"]


def test_gpu_the_next_process_uses_the_winner(tilejit, gpu, tmp_path):
    (tmp_path / "space.yaml").write_text(json.dumps({**TILE, "stages": [2, 3]}))
    work = [*LAYER, "m=16"]
    [tuned] = tilejit.json("tune", *work, "--space", tmp_path / "space.yaml", "-o", tmp_path / "out.yaml")
    assert (tuned["tried"], tuned["failed"]) == (3, 0)
    assert 0 < tuned["us"] <= tuned["default_us"]
    [timed] = tilejit.json("bench", *work, "--no-cublas")
    assert timed["tile"] == tuned["tile"]
    [again] = tilejit.json("tune", *work)
    assert again["resumed"]

    # The winner may be the default, so a tile that the cost model would not pick shows that the record is followed.
    record = {"problem": tuned["problem"], "tile": TILE}
    (tmp_path / "written.yaml").write_text(json.dumps({"version": 1, "records": [record]}))
    [timed] = tilejit.json("bench", *work, "--no-cublas", env={"TILEJIT_TUNING": tmp_path / "written.yaml"})
    assert timed["tile"].items() >= TILE.items()
    assert timed["us"] > 0


def test_gpu_a_killed_tuner_keeps_its_results(tilejit, gpu, tmp_path):
    work = ["tune", *QUANTIZER, "m=1,2,3,4", "--top", "1", "-o", tmp_path / "out.yaml"]
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([tilejit.path, *work, "--json"], stdout=subprocess.PIPE, env=env) as tuner:
        first = json.loads(tuner.stdout.readline())
        tuner.kill()
    lines = tilejit.json(*work)
    assert rows_of(lines) == [1, 2, 3, 4]
    assert lines[0]["resumed"]
    assert lines[0]["tile"] == first["tile"]


EXPERT_LAYER = ["op=moe", "a=bf16", "b=mxfp4", "groups=4", "top_k=2", "m=3", "n=128", "k=256"]


def test_tuning_an_expert_layer_tunes_its_two_products(tilejit, fake_gpu, tmp_path):
    shared = {"a": "bf16", "b": "mxfp4", "groups": 4, "m": 6}
    products = [{**shared, "n": 128, "k": 256, "epilogue": "swiglu"}, {**shared, "n": 256, "k": 64}]
    records = [{"gpu": "h100", "problem": each, "tile": TILE, "us": 2.0, "kernels": 3} for each in products]
    (tmp_path / "tuning.yaml").write_text(json.dumps({"version": 1, "records": records}))
    lines = tilejit.json("tune", *EXPERT_LAYER, "-o", tmp_path / "tuning.yaml")
    assert all(
        line["resumed"] and line["problem"].items() >= each.items() for line, each in zip(lines, products, strict=True)
    )


def test_a_masked_product_is_tuned_at_the_counts_that_plans_look_up(tilejit, fake_gpu, tmp_path):
    shared = {"a": "bf16", "b": "mxfp4", "masked": True, "batch": 2, "n": 128, "k": 256}
    counts = [16, 48, 64, 128]
    tile = {"kernel": "wgmma", "BLOCK_M": 40}
    records = [{"gpu": "h100", "problem": {**shared, "m": m}, "tile": tile, "us": 2.0, "kernels": 3} for m in counts]
    (tmp_path / "tuning.yaml").write_text(json.dumps({"version": 1, "records": records}))
    words = ["a=bf16", "b=mxfp4", "masked=yes", "batch=2", "n=128", "k=256"]
    lines = tilejit.json("tune", *words, "m=1..300", "-o", tmp_path / "tuning.yaml")
    assert rows_of(lines) == counts
    assert all(line["resumed"] for line in lines)

    (tmp_path / "tile.yaml").write_text(json.dumps(tile))
    for m in ("m=8", "m=256"):
        tuned = tilejit("emit", *words, m, env={"TILEJIT_TUNING": str(tmp_path / "tuning.yaml")}).stdout
        assert tuned == tilejit("emit", *words, m, "--tile", tmp_path / "tile.yaml").stdout


def test_bench_gives_an_expert_layer_that_routes_nothing_no_time(tilejit, fake_gpu, tmp_path):
    (tmp_path / "tile.yaml").write_text(json.dumps(TILE))
    [line] = tilejit.json("bench", *EXPERT_LAYER, "--tile", tmp_path / "tile.yaml", status=1)
    assert line["us"] is None
    assert "routed to row -1" in line["failure"]
    assert line["tile"].items() >= TILE.items()
