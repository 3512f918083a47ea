"""`tilejit emit`, and that the pairs and quantizers compile for every architecture."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TILES = ROOT / "examples" / "tiles"
TILE = TILES / "nvfp4-128x128x256.yaml"
PROBLEM = ["a=nvfp4", "b=nvfp4", "scales=128x4", "m=128", "n=256", "k=512"]
NO_NVRTC = {"TILEJIT_NVRTC": "none"}

ARCHITECTURES = list(dict.fromkeys(re.findall(r"arch: (\w+)", (ROOT / "configs" / "gpus.yaml").read_text())))
assert ARCHITECTURES


def test_cuda_is_one_file_that_needs_no_compiler(tilejit):
    source = tilejit("emit", *PROBLEM, "--tile", TILE, env=NO_NVRTC).stdout
    assert "__global__" in source
    assert not [line for line in source.splitlines() if line.startswith("#include")]


def test_a_masked_product_gives_the_kernel_of_its_mean_count(tilejit):
    words = ["a=bf16", "b=nvfp4", "masked=yes", "batch=16", "n=1024", "k=1536"]
    assert tilejit("emit", *words, "m=256").stdout != tilejit("emit", *words, "m=16").stdout


def test_ptx_is_for_the_architecture_asked_for(tilejit):
    assert ".target sm_80" in tilejit("emit", *PROBLEM, "--as", "ptx", "--arch", "sm_80").stdout


@pytest.mark.parametrize("family", ["direct", "mma", "wgmma"])
def test_blocks_that_split_k_keep_no_state_and_wait_only_within_their_cluster(tilejit, tmp_path, family):
    """Counters in global memory would be shared by streams, and waiting on them needs every block to be resident."""
    (tmp_path / "tile").write_text(f"{{kernel: {family}, split: 4}}")
    ptx = tilejit(
        "emit", "a=bf16", "b=nvfp4", "m=8", "n=64", "k=8192", "--tile", tmp_path / "tile", "--as", "ptx"
    ).stdout
    assert "barrier.cluster" in ptx
    assert not re.search(r"^(\.\w+ )?\.global ", ptx, re.MULTILINE)
    synchronizing = re.findall(r"\s((?:atom|red|ld\.volatile|ld\.acquire|ld\.relaxed)\.\S*)", ptx)
    assert [instruction for instruction in synchronizing if ".shared" not in instruction] == []


@pytest.mark.parametrize(
    "words",
    [
        "a=nvfp4 b=nvfp4 m=1,64 n=4096 prepare=yes",
        "a=bf16 quantize_a=mxfp4 b=mxfp4 m=8192 n=8192",
        "op=moe a=bf16 quantize_a=nvfp4 b=nvfp4 groups=8 top_k=2 epilogue=swiglu m=1 n=512",
    ],
)
def test_kernels_have_no_device_variables(tilejit, tmp_path, words):
    """NVRTC makes one of each constexpr outside a function, and a module with any takes six times as long to load."""
    cache = tmp_path / "kernels"
    tilejit("warm", *words.split(), "k=4096", "--gpu", "h100", env={"TILEJIT_CACHE_DIR": str(cache)})
    entries = [path.read_bytes() for path in cache.rglob("*") if path.is_file()]
    cubins = [entry for entry in entries if b"\x7fELF" in entry]
    assert len(cubins) > 2
    assert not [cubin for cubin in cubins if b".nv.global" in cubin]


def test_a_cubin_goes_through_the_cache(tilejit, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    tilejit("emit", *PROBLEM, "--as", "cubin", "-o", first, env=NO_NVRTC, status=3)
    assert not first.exists()
    tilejit("emit", *PROBLEM, "--as", "cubin", "-o", first)
    tilejit("emit", *PROBLEM, "--as", "cubin", "-o", second, env=NO_NVRTC)
    assert first.read_bytes().startswith(b"\x7fELF")
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize("tile", sorted(TILES.glob("mxfp4-*.yaml")), ids=lambda path: path.stem)
def test_the_example_tiles_are_legal_as_written(tilejit, tile):
    assert "__global__" in tilejit("emit", *PROBLEM[3:], "a=mxfp4", "b=mxfp4", "scales=aiter", "--tile", tile).stdout


def test_an_illegal_tile_is_refused_with_its_line_and_the_output_is_kept(tilejit, tmp_path):
    tile, output = tmp_path / "big.yaml", tmp_path / "kernel.cu"
    tile.write_text("kernel: mma\nBLOCK_M: 128\nBLOCK_N: 128\nBLOCK_K: 256\nstages: 8\nwarps: 4\n")
    output.write_text("old")
    error = tilejit("emit", *PROBLEM, "--tile", tile, "--gpu", "l40s", "-o", output, status=2).stderr
    assert f"{tile}:5: stages:" in error
    assert output.read_text() == "old"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("m=1,2", "one problem"),
        ("m=1..8192", "several kernels"),
        ("m=1 --arch sm_80,sm_90a", "one architecture"),
        ("m=1 --arch sm_70", "unknown architecture"),
        ("m=1 --gpu h100 --arch sm_80", "h100 is sm_90a"),
    ],
)
def test_what_is_not_one_kernel_is_refused(tilejit, words, cause):
    assert cause in tilejit("emit", "a=bf16", "b=nvfp4", "n=4096", "k=4096", *words.split(), status=2).stderr


def formats_of(tilejit, key):
    """Those that the key's help lists, which it takes from the table of formats."""
    [text] = [line["help"] for line in tilejit.json("keys") if (line["of"], line["key"]) == ("problem", key)]
    return text.rpartition(": ")[2].replace(" or ", ", ").split(", ")


def is_pair(tilejit, a, b):
    done = tilejit("emit", f"a={a}", f"b={b}", "m=8", "n=4096", "k=4096", "--arch", "sm_80", status=None)
    return "there is no product of" not in done.stderr


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_pair_and_quantizer_compiles(tilejit, arch):
    probe = tilejit("emit", "op=quantize", "a=bf16", "to=nvfp4", "m=1", "k=64", "--arch", arch, "--as=ptx", status=None)
    if f"cannot compile for {arch}" in probe.stderr:
        pytest.skip(probe.stderr)

    weights = formats_of(tilejit, "b")
    pairs = [(a, b) for a in formats_of(tilejit, "a") for b in weights if is_pair(tilejit, a, b)]
    assert len(pairs) > len(weights)
    # FP4 weights have the most paths that depend on the architecture. The other pairs are dealt out among them.
    turn, turns = ARCHITECTURES.index(arch), len(ARCHITECTURES)
    pairs = [pair for i, pair in enumerate(pairs) if "fp4" in pair[1] or i % turns == turn]
    # Pairs take turns at few and at many rows, so that each meets both over the architectures.
    rows = [(8, 64)[(i + turn) % 2] for i in range(len(pairs))]
    problems = [[f"a={a}", f"b={b}", f"m={m}", "n=4096"] for (a, b), m in zip(pairs, rows, strict=True)]
    problems += [["op=quantize", "a=bf16", f"to={to}", "m=64"] for to in formats_of(tilejit, "to")]
    problems += [["a=nvfp4", "b=nvfp4", "m=4096", "n=1"]]

    def cubin(words):
        return tilejit("emit", *words, "k=4096", "--arch", arch, "--as", "cubin", text=False).stdout

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        assert all(image.startswith(b"\x7fELF") for image in pool.map(cubin, problems))
