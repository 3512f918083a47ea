"""Input past a limit is refused within a cap on memory and processor time, and odd paths stay text."""

import json
import resource
import shutil
from pathlib import Path

import pytest
from tensors import pack

DATA = Path(__file__).resolve().parents[1] / "data"
PROBLEM = ["a=bf16", "b=nvfp4", "m=1", "n=64", "k=64"]
THOUSAND = list(range(1, 1001))
ALIASES = "a0: &a0 1\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 10}]\n" for i in range(12))
TAGS = "".join(f"%TAG !t{i}! x\n" for i in range(200000)) + "---\n"
YAML_BYTES = 8 << 20
MANY = f"{{a: bf16, b: nvfp4, k: 64, m: {THOUSAND}, n: {THOUSAND}}}"

READERS = {
    "workload": ["warm", "--gpu", "h100", "--check"],
    "tile": ["emit", *PROBLEM, "-o", "out", "--tile"],
    "space": ["tune", *PROBLEM, "-o", "out", "--space"],
    "tuning": ["merge", "-o", "out"],
    "config": ["shapes", "--model"],
    "tensors": ["run", "b=nvfp4", "--device", "cpu", "-o", "out", "--in"],
}
YAML = ["workload", "tile", "space", "tuning"]
RECORD = b"- " + (DATA / "tuning-v1.yaml").read_bytes().split(b"\n- ")[1] + b"\n"


def filled(start, unit, end=b""):
    """As large a file as the limit on size lets through."""
    return start + unit * ((YAML_BYTES - len(start) - len(end)) // len(unit)) + end


# The readers, what makes the file, and the words of the refusal. A number is a file of that many zeros.
CASES = {
    "size": ([*YAML, "config"], lambda: 1 << 40, "larger than the limit"),
    "nesting": (YAML, lambda: "[" * 1000000, "limit of 32 levels"),
    "aliases": (YAML, lambda: ALIASES, "with aliases expanded"),
    "tags": (YAML, lambda: TAGS, "%TAG"),
    "wide-tags": (["workload"], lambda: TAGS.encode("utf-16"), "%TAG"),
    "long-tag": (["workload"], lambda: filled(b"%TAG ! " + b"x" * (YAML_BYTES // 2) + b"\n--- [", b"!a ,"), "%TAG"),
    "values": (["workload"], lambda: filled(b"# \xd7\n{", b"1,"), "limit of 2097152 keys and values"),
    "anchors": (["workload"], lambda: "[" + "".join(f"&{i:x} ," for i in range(1000000)), "keys and values"),
    "last-record": (["tuning"], lambda: filled(b"records:\n", RECORD, b"- 1\n"), "expected a mapping"),
    "problems": (["workload"], lambda: MANY, "limit of 200000 problems"),
    "records": (["tuning"], lambda: f"records: [{{problem: {MANY}, tile: {{kernel: mma}}}}]", "limit of"),
    "tiles": (["space"], lambda: f"{{BLOCK_M: {THOUSAND}, BLOCK_N: {THOUSAND}, warps: [4, 8]}}", "limit of 1000000"),
    "dimension": (["workload"], lambda: f"{{a: bf16, b: nvfp4, m: 1, k: 64, n: {2**64 + 64}}}", "n: "),
    "json-nesting": (["config"], lambda: "[" * 1000000, "depth"),
    "json-values": (["config"], lambda: '{"a":[' + "{}," * 2700000 + "{}]}", "JSON values"),
    "header-nesting": (["tensors"], lambda: pack(b'{"a":' + b"[" * 1000000), "depth"),
    "header-values": (["tensors"], lambda: pack(b'{"a":[' + b"{}," * 11000000 + b"{}]}"), "JSON values"),
    "header-size": (["tensors"], lambda: (1 << 31).to_bytes(8, "little") + b"{}", "the limit is"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (128 << 20, 128 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.fixture
def capped(tilejit):
    """A sanitizer reserves terabytes of addresses, so under one only the refusals are checked."""
    return {} if b"san_init" in tilejit.path.read_bytes() else {"preexec_fn": cap}


@pytest.mark.parametrize(("case", "reader"), [(case, reader) for case in CASES for reader in CASES[case][0]])
def test_a_file_past_a_limit_is_refused_under_a_cap_and_nothing_is_written(tilejit, tmp_path, capped, case, reader):
    _, make, words = CASES[case]
    contents, path = make(), tmp_path / "input"
    with path.open("wb") as file:
        if isinstance(contents, int):
            file.truncate(contents)
        else:
            file.write(contents if isinstance(contents, bytes) else contents.encode())
    done = tilejit(*READERS[reader], path, status=2, cwd=tmp_path, **capped)
    assert words in done.stderr
    assert str(path) in done.stderr
    assert not done.stdout
    assert list(tmp_path.iterdir()) == [path]
    path.unlink()


def test_json_that_fits_the_limits_but_not_the_memory_is_not_called_damaged(tilejit, tmp_path, capped):
    if not capped:
        pytest.skip("a sanitizer cannot run under a cap on memory")
    (tmp_path / "config.json").write_text('{"a":[' + "{}," * 990000 + "{}]}")
    assert "out of host memory" in tilejit("shapes", "--model", tmp_path, status=1, **capped).stderr


@pytest.mark.parametrize("name", ['a b\'s "c" $(d) %s%n *?[e] \\', "two\nlines # é", "k=v"])
def test_odd_paths_stay_text_from_tuning_to_serving(tilejit, tmp_path, monkeypatch, name):
    folder = tmp_path / name
    shutil.copytree(DATA / "models" / "llama-3.1-8b-nvfp4", folder)
    monkeypatch.setenv("TILEJIT_CACHE_DIR", str(folder / name))
    workload, tile, tuning = (folder / f"{name}.{kind}" for kind in ("workload", "tile", "tuning"))

    workload.write_text(tilejit("shapes", "--model", folder).stdout)
    check = ["m=1..64", "--gpu", "h100", "--check"]
    assert tilejit.json("warm", workload, *check, status=1) == tilejit.json("warm", "--model", folder, *check, status=1)

    tile.write_text("kernel: mma")
    (tmp_path / "plain").write_text("kernel: mma")
    assert (
        tilejit("emit", *PROBLEM, "--tile", tile).stdout
        == tilejit("emit", *PROBLEM, "--tile", tmp_path / "plain").stdout
    )

    tilejit("merge", DATA / "tuning-v1.yaml", "-o", tuning)
    assert tuning.read_text() == (DATA / "tuning-v1.yaml").read_text()
    small = ["op=quantize", "a=bf16", "to=mxfp4", "m=1", "k=64", "--gpu", "h100"]
    tilejit("warm", *small, "--tuning", tuning)
    tilejit("warm", *small, "--check", env={"TILEJIT_TUNING": tuning})
    assert json.dumps(str(folder / name))[1:-1] in json.dumps(tilejit.json("cache", "list"))
