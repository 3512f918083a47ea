"""`tilejit merge`, and through it what every writer of a tuning file promises."""

import fcntl
import re
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest


def tuning(path, *records):
    """Writes records given as (m, us)."""
    problem = "{a: bf16, b: nvfp4, m: %d, n: 64, k: 64}"
    lines = [f"- {{gpu: h100, problem: {problem % m}, tile: {{stages: 2}}, us: {us}}}\n" for m, us in records]
    path.write_text("version: 1\nrecords:\n" + "".join(lines))
    return path


def times(path):
    return {int(m): float(us) for m, us in re.findall(r" m: (\d+),.*\n.*\n  us: (.*)", path.read_text())}


def test_the_faster_record_stays_in_either_order(tilejit, tmp_path):
    a, b = tuning(tmp_path / "a", (1, 5), (2, 9)), tuning(tmp_path / "b", (2, 7.5), (1, 6), (3, 1))
    assert tilejit.json("merge", a, b, "-o", tmp_path / "ab") == [{"files": 2, "records": 3}]
    tilejit("merge", b, a, "-o", tmp_path / "ba")
    assert times(tmp_path / "ab") == {1: 5, 2: 7.5, 3: 1}
    assert (tmp_path / "ab").read_text() == (tmp_path / "ba").read_text()
    assert tilejit("merge", a, b, "-o", "/dev/stdout").stdout == (tmp_path / "ab").read_text()


def test_the_output_may_be_an_input(tilejit, tmp_path):
    a, b = tuning(tmp_path / 'it\'s "a"\n', (1, 5)), tuning(tmp_path / "b", (2, 7))
    tilejit("merge", a, b, "-o", a)
    assert times(a) == {1: 5, 2: 7}


def test_an_empty_shard_is_named(tilejit, tmp_path):
    (tmp_path / "empty").touch()
    done = tilejit("merge", tmp_path / "empty", tuning(tmp_path / "a", (1, 5)), "-o", tmp_path / "all")
    assert "empty: holds no tuning records" in done.stderr
    assert times(tmp_path / "all") == {1: 5}


def test_writers_of_one_file_lose_nothing(tilejit, tmp_path):
    output = tmp_path / "all"
    inputs = [tuning(tmp_path / f"{m}", (m, m)) for m in range(1, 49)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda path: tilejit("merge", path, "-o", output), inputs))
    assert times(output) == {m: m for m in range(1, 49)}
    assert set(tmp_path.iterdir()) == {output, *inputs}


def test_a_writer_waits_for_the_lock_and_reads_what_its_holder_wrote(tilejit, tmp_path):
    output = tmp_path / "all"
    with output.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        waiting = subprocess.Popen([tilejit.path, "merge", tuning(tmp_path / "a", (1, 1)), "-o", output])
        with pytest.raises(subprocess.TimeoutExpired):
            waiting.wait(0.2)
        tuning(output, (2, 2))
    assert waiting.wait() == 0
    assert times(output) == {1: 1, 2: 2}


@pytest.mark.parametrize(("text", "cause"), [("version: 2\nrecords: {}\n", "2 is newer"), ("my notes\n", "expected")])
def test_a_file_that_cannot_be_read_is_never_damaged(tilejit, tmp_path, text, cause):
    good, other = tuning(tmp_path / "good", (1, 1)), tmp_path / "other"
    other.write_text(text)
    assert cause in tilejit("merge", good, "-o", other, status=2).stderr
    assert other.read_text() == text
    assert f"{other}:1:" in tilejit("merge", good, other, "-o", tmp_path / "new", status=2).stderr
    assert not (tmp_path / "new").exists()


def test_a_full_disk_leaves_the_old_file_and_no_new_one(tilejit, tmp_path):
    large, old = tuning(tmp_path / "large", *((m, 1) for m in range(1, 99))), tuning(tmp_path / "old", (1, 1))
    before = old.read_text()
    for output in (old, tmp_path / "new"):
        tilejit("merge", large, "-o", output, status=1,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))  # fmt: skip
    assert old.read_text() == before
    assert set(tmp_path.iterdir()) == {large, old}
