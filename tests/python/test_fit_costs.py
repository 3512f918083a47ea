"""benchmarks/costs/fit.py, on the rows that the collector draws, with times that follow from known constants."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("scipy", reason="cannot import scipy: use scripts/test --pytorch")

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "benchmarks" / "costs"
TABLE = ROOT / "src" / "codegen" / "costs.def"
BUILD = Path(os.environ.get("TILEJIT_BUILD_DIR", ROOT / "build")).resolve()
LIBRARY = BUILD / "benchmarks" / "libcost_model.so"

# What the made-up GPU's constants are over the table's.
FACTORS = {
    "group_offsets_us": 0.6,
    "direct_lap_wait_us": 1.5,
    "wgmma_decode_ordered_cycles": 1.3,
    "wgmma_16_bit_tokens_per_cycle": 0.85,
    "wgmma_split_us": 2.5,
    "wgmma_arrange_us": 0.5,
}


@pytest.fixture
def tool(monkeypatch):
    """Imports a module of the tools."""
    monkeypatch.syspath_prepend(TOOLS)
    return importlib.import_module


@pytest.fixture
def table(tmp_path):
    return Path(shutil.copy(TABLE, tmp_path))


@pytest.fixture
def values(tool):
    return lambda path: {constant.name: constant.value for constant in tool("table").read_table(path)}


@pytest.fixture
def synthesize(tool, values, tmp_path):
    """Writes timings of products. Those of held-back problems are `held_back_factor` times what the constants give."""

    def write(problems, held_back_factor=1.0):
        path = tmp_path / "h100.csv"
        collect = [BUILD / "benchmarks" / "collect_timings", TOOLS / "problems.yaml", "--dry-run", "-o", path]
        env = {**os.environ, "LD_LIBRARY_PATH": str(BUILD / "tests" / "fakes")}
        subprocess.run([*collect, f"--problems={problems}"], env=env, check=True)
        lines = path.read_text().splitlines()
        head, rows = lines[:4], lines[4:]
        path.write_text("\n".join(head + [row + "1" for row in rows]))

        model = tool("cost_model").Model(LIBRARY)
        known = np.array([value * FACTORS.get(name, 1) for name, value in values(TABLE).items()])
        times = [
            us * (held_back_factor if problem.held_back else 1)
            for problem in tool("timings").read_card(model, path).problems
            for us in model.estimate(known, b"".join(problem.us))
        ]
        timed = [f"{row}{us:.4g}" for row, us in zip(rows, times, strict=True) if ",quantize," not in row]
        path.write_text("\n".join(head + timed))
        return path

    return write


def fit(*arguments, table=TABLE, status=0):
    command = [sys.executable, TOOLS / "fit.py", "--library", LIBRARY, "--table", table, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def figures(report, part, constants):
    """In percent."""
    [line] = [line for line in report.splitlines() if line.startswith(f"{part:11}{constants} ")]
    numbers = [float(word[:-1]) for word in line.split() if word.endswith("%")]
    return dict(zip(("error", "90%", "regret", "worst"), numbers, strict=True))


def test_known_constants_are_recovered_and_those_without_timings_kept(synthesize, table, values):
    report = fit(synthesize(700), "--write", table=table)
    before, after = values(TABLE), values(table)
    assert {name: after[name] / before[name] for name in FACTORS} == pytest.approx(FACTORS, rel=0.03)
    assert figures(report, "held back", "present")["error"] > 3
    assert figures(report, "held back", "present")["worst"] > 5
    assert max(figures(report, "held back", "fitted").values()) < 1

    kept = report.partition("keep their values:")[2]
    of_quantizers = [name for name in before if name.startswith("quantize_") and not name.startswith("quantize_a_")]
    assert of_quantizers and all(name in kept and after[name] == before[name] for name in of_quantizers)


def test_held_back_timings_are_reported_and_not_fitted(synthesize, table):
    report = fit(synthesize(60, held_back_factor=2), table=table)
    assert figures(report, "fitted", "fitted")["error"] < 1
    assert figures(report, "held back", "fitted")["error"] == pytest.approx(100, abs=5)
    assert table.read_text() == TABLE.read_text()


def test_writing_the_same_values_changes_nothing(tool, table, values):
    tool("table").write_table(table, values(table))
    assert table.read_text() == TABLE.read_text()


HEAD = "# profile: h100\nproblem,kernel,BLOCK_M,us\n"
PROBLEM = "a=bf16 b=nvfp4 m=64 n=4096 k=4096"


def test_failed_and_illegal_tiles_are_left_out(tool, tmp_path):
    path = tmp_path / "saved.csv"
    path.write_text(f"\ufeff{HEAD}{PROBLEM},mma,64,20\n\n,mma,32,\n,mma,7,20\n,mma,16,30\n", newline="\r\n")
    card = tool("timings").read_card(tool("cost_model").Model(LIBRARY), path)
    assert [list(problem.us.values()) for problem in card.problems] == [[20, 30]]
    assert card.unused_rows == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("problem,kernel,us\n", "which GPU"),
        ("# profile: h100\nkernel,us\n", "must name the columns"),
        (f"{HEAD},mma,64,20\n", "bad.csv:3: the first timing"),
        (f"{HEAD}{PROBLEM},mma,64,20\n,mma,32\n", "bad.csv:4: this row"),
        (f"{HEAD}{PROBLEM},mma,64,-1\n", "bad.csv:3: us: -1"),
        (f"{HEAD}{PROBLEM},mmma,64,20\n", "bad.csv:3: .*mmma"),
        (f"{HEAD}{PROBLEM} colour=red,mma,64,20\n", "bad.csv:3: colour"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tool, tmp_path, text, cause):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        tool("timings").read_card(tool("cost_model").Model(LIBRARY), tmp_path / "bad.csv")


def test_a_library_built_from_another_table_is_refused(table):
    table.write_text(table.read_text() + 'TJ_COST(new_us, 1, "us")\n')
    assert "Build it again" in fit(table=table, status=1)


def test_the_committed_timings_can_be_read(tool):
    files = sorted(TOOLS.glob("timings/*.csv"))
    if not files:
        pytest.skip("no timings are committed")
    for path in files:
        assert tool("timings").read_card(tool("cost_model").Model(LIBRARY), path).problems


def test_only_the_named_constants_are_fitted(synthesize, table, values):
    fit(synthesize(60), "--only", "decode_ordered", "--write", table=table)
    before, after = values(TABLE), values(table)
    assert [name for name in before if after[name] != before[name]] == ["wgmma_decode_ordered_cycles"]
