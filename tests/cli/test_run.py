import math
from pathlib import Path

import pytest
from tensors import B_SCALE, PRODUCT, A, B, load, pack, save, tensor, zeros

VECTORS = sorted((Path(__file__).resolve().parents[1] / "data" / "vectors").glob("*.safetensors"))

OPERANDS = {"a": A, "b": B, "b_scale": B_SCALE}


@pytest.mark.parametrize("prepare", ["prepare=no", "prepare=yes"])
@pytest.mark.parametrize("path", VECTORS, ids=lambda path: path.stem)
def test_results_match_those_of_other_projects(run, device, path, prepare):
    metadata, case = load(path)
    weight = ["--weight", f"{path}:{metadata['layer']}"] if "layer" in metadata else []
    outputs = run(path, *metadata["words"].split(), prepare, *weight, device=device)
    assert {f"expect.{name}" for name in outputs} == {name for name in case if name.startswith("expect.")}
    for name, output in outputs.items():
        expected = case[f"expect.{name}"]
        assert output.shape == expected.shape
        assert name == "out" or output.dtype == expected.dtype
        tolerances, ignored = (
            case.get(f"{kind}.{name}", zeros("U8", *expected.shape)).values() for kind in ("tolerance", "ignore")
        )
        elements = zip(output.values(), expected.values(), tolerances, ignored, strict=True)
        for index, (got, want, tolerance, ignore) in enumerate(elements):
            close = got == want or (math.isfinite(want) and abs(got - want) <= tolerance)
            assert ignore or close or (math.isnan(got) and math.isnan(want)), (name, index, got, want)


def test_formats_come_from_the_types_and_other_tensors_are_ignored(run):
    [out] = run({**OPERANDS, "mask": zeros("BOOL", 3), "odd": zeros("C64", *[1] * 20)}).values()
    assert (out.dtype, out.shape, out.values()) == ("F16", [2, 2], PRODUCT)


def test_unaligned_tensors_and_a_float64_bias_are_read(run, tmp_path):
    tensors = {**OPERANDS, "bias": tensor("F64", [2], [1, 2]), "b_global_scale": tensor("F32", [], [2])}
    assert run(save(tmp_path / "old.safetensors", tensors, misalign=1))["out"].values() == [65, 130, 129, 258]


def test_one_b_serves_a_batch_of_a(run):
    out = run({**OPERANDS, "a": A._replace(shape=[2, 1, 32])})["out"]
    assert (out.shape, out.values()) == ([2, 1, 2], PRODUCT)


def test_rows_of_no_group_are_zero_and_bad_offsets_stay_in_bounds(run, device):
    groups = {"a": A, "b": B._replace(shape=[2, 1, 16]), "b_scale": B_SCALE._replace(shape=[2, 1, 1])}
    for offsets, expected in [([0, 0, 1], [64, 0]), ([-9, 1, 2**31 - 1], [32, 128])]:
        assert run({**groups, "offsets": tensor("I32", [3], offsets)}, device=device)["out"].values() == expected


def test_counts_mask_a_batch_and_a_residual_is_added(run, device):
    batch = {"a": tensor("F16", [2, 2, 32], [1] * 32 + [math.nan] * 32 + [2] * 64), "b": B._replace(shape=[2, 1, 16])}
    batch |= {"b_scale": B_SCALE._replace(shape=[2, 1, 1]), "counts": tensor("I32", [2], [1, 9])}
    assert run(batch, device=device)["out"].values() == [32, 0, 128, 128]
    batch["residual"] = tensor("F16", [2, 2, 1], [1, 2, 3, 4])
    assert run(batch, "batch_invariant=yes", device=device)["out"].values() == [33, 0, 131, 132]


def test_empty_tensors_give_empty_or_bias_only_results(run, device):
    no_k = {"a": zeros("F16", 1, 0), "b": zeros("U8", 2, 0), "b_scale": zeros("F8_E8M0", 2, 0)}
    assert run({**no_k, "bias": tensor("F32", [2], [3, 4])}, device=device)["out"].values() == [3, 4]
    no_n = {"a": A, "b": zeros("U8", 0, 16), "b_scale": zeros("F8_E8M0", 0, 1)}
    assert run(no_n, device=device)["out"].shape == [2, 0]
    outputs = run({"x": zeros("F32", 0, 5, 32)}, "op=quantize", "to=nvfp4", device=device)
    assert (outputs["q"].shape, outputs["global_scale"].values()) == ([0, 5, 16], [1])


@pytest.mark.parametrize(("given", "expected"), [({}, 1), ({"global_scale": tensor("F32", [], [0.25])}, 0.25)])
def test_a_gpu_that_launches_nothing_still_gives_a_global_scale(run, fakes, monkeypatch, given, expected):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(fakes))
    monkeypatch.setenv("TILEJIT_NVRTC", str(fakes / "libhollow_nvrtc.so"))
    outputs = run({"x": zeros("F32", 0, 32), **given}, "op=quantize", "to=nvfp4", device="cuda")
    assert outputs["global_scale"].values() == [expected]


@pytest.mark.parametrize("shape", [[64], [3, 64], [2, 2, 3, 64], [0, 3, 64]], ids=str)
@pytest.mark.parametrize(
    ("format", "scales"), [("nvfp4", "rows"), ("nvfp4", "128x4"), ("mxfp4", "aiter"), ("fp8-row", "rows")]
)
def test_dequantize_reads_what_quantize_wrote(run, device, format, scales, shape):
    # Every block has values that its format holds exactly, under a scale that changes from row to row.
    block = [448, -3.5, 0, 28] if format == "fp8-row" else [6, -1.5, 0, 2]
    values = [block[i % 4] * 2 ** (i // 64 % 5) for i in range(math.prod(shape))]
    source = {"x": tensor("F32", shape, values), "global_scale": tensor("F32", [], [0.5])}
    quantized = run(source, "op=quantize", f"to={format}", f"scales={scales}")
    for words, dtype in [([], "BF16"), (["a=f32"], "F32")]:
        x = run(quantized, "op=dequantize", f"scales={scales}", *words, device=device)["x"]
        assert (x.dtype, x.shape, x.values()) == (dtype, shape, values)


@pytest.mark.parametrize(
    ("changes", "words", "message"),
    [
        ({"a": None}, "", "a: the file has no such tensor"),
        ({"b_scale": None}, "b=mxfp4", "b_scale: b=mxfp4 needs this tensor"),
        ({"b_scale": zeros("U8", 2, 1)}, "", "Give b=FORMAT"),
        ({}, "b=nvfp4", "with scales of type F8_E4M3"),
        ({}, "a=bf16", "a=bf16 needs elements of type BF16"),
        ({}, "m=3", "gives m=2, but a word says 3"),
        ({}, "to=mxfp4", "op=quantize"),
        ({}, "b_scales=128x4", "at least 512 bytes"),
        ({"a": zeros("F16", 2, 64, size=2)}, "", "has K = 32, but a has K = 64"),
        ({"a": zeros("F16", 32, size=2)}, "", "expected a matrix"),
        ({"a": zeros("F16", 2, 32)}, "", "its 64 bytes do not match"),
        ({"b_scale": zeros("F8_E8M0", 1, 2)}, "", "b_scale (F8_E8M0 [1, 2]): expected the shape [2, 1]"),
        ({"b": zeros("U8", 2, 1, 16)}, "", "`offsets`"),
        ({"offsets": tensor("I32", [3], [0, 1, 2])}, "", "expected the shape [2]"),
        ({"offsets": tensor("I64", [2], [0, 2])}, "", "expected the type I32"),
        ({"counts": tensor("I32", [1], [1])}, "", "both batches of matrices"),
        ({}, "masked=yes", "counts: the file has no such tensor"),
        ({"residual": zeros("F32", 2, 2, size=4)}, "", "expected the output's type, F16"),
        ({"residual": zeros("F16", 2, size=2)}, "", "expected the shape [2, 2]"),
        ({}, "residual=yes", "residual: the file has no such tensor"),
        ({"bias": tensor("F32", [1], [0])}, "", "each of b's 2 rows"),
        ({"bias": tensor("I32", [2], [0, 0])}, "", "floating-point"),
        ({"b_global_scale": tensor("F32", [3], [1] * 3)}, "", "does not broadcast"),
        ({"a_global_scale": tensor("F32", [2], [1] * 2)}, "", "expected one value"),
        ({"x": A, "global_scale": tensor("F32", [], [0])}, "op=quantize to=nvfp4", "it is 0. It must be positive"),
        ({"x": A, "global_scale": tensor("F64", [], [1e300])}, "op=quantize to=nvfp4", "it is 1e+300. It must"),
        ({"x": A, "scale_ub": tensor("F32", [], [-1])}, "op=quantize to=fp8-row", "scale_ub (F32 []): it is -1"),
        ({"scale_ub": tensor("F32", [], [math.nan])}, "quantize_a=fp8-row", "it is nan. It must"),
        ({"x": A}, "op=quantize", "to: "),
        ({"x": B}, "op=quantize to=mxfp4", "expected rows of BF16"),
        ({"x": A, "valid_rows": tensor("I32", [2], [1, 1])}, "op=quantize to=fp8-row", "each of x's 1 matrices"),
        ({}, "op=dequantize", "q: the file has no such tensor"),
        ({"q": B, "scale": B_SCALE}, "op=dequantize out=f32", "Use a=f32"),
        ({"q": B, "scale": zeros("F8_E8M0", 1, 1)}, "op=dequantize", "expected the shape [2, 1]"),
        ({"q": B, "scale": B_SCALE}, "op=dequantize scales=128x4", "at least 512 bytes"),
        ({"q": B, "scale": tensor("F32", [2], [1, 1])}, "op=dequantize align=64", "expected the shape [2, 64]"),
        ({"q": A, "scale": B_SCALE}, "op=dequantize", "f16 is not a quantized format"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(run, changes, words, message):
    tensors = {name: value for name, value in {**OPERANDS, **changes}.items() if value}
    assert message in run(tensors, *words.split(), status=2)


@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf, 1e-50, 1e39])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("a_global_scale", ""),
        ("scale_ub", "quantize_a=fp8-row"),
        ("global_scale", "op=quantize to=nvfp4"),
        ("scale_ub", "op=quantize to=fp8-row"),
    ],
)
def test_a_single_scale_must_be_positive_and_finite(run, name, words, value):
    message = run({**OPERANDS, "x": A, name: tensor("F64", [], [value])}, *words.split(), status=2)
    assert f"{name} (F64 []): it is {value:g}. It must be positive" in message


def entry(**changes):
    return {"a": {"dtype": "F16", "shape": [1, 32], "data_offsets": [0, 64], **changes}}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (pack(entry())[:5], "is cut off"),
        (pack(entry())[:30], "is cut off"),
        (pack(entry(), bytes(63)), "is cut off"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"PK\3\4" + bytes(40), "torch.save"),
        (b"a,b\n1,2\n3,4\n", "not a safetensors file"),
        ((2**30).to_bytes(8, "little") + b"{}", "the limit is"),
        (pack(b'{"a": '), "header is damaged"),
        (pack(b'{"a": {}, "a": {}}'), "duplicate"),
        (pack(b'{"a": ' + b"[" * 5000), "header is damaged"),
        (pack(entry(data_offsets=[64, 0]), bytes(64)), "data_offsets"),
        (pack(entry(shape=[-1, -32]), bytes(64)), "not a list of sizes"),
        (pack(entry(shape=[2**62, 2**62, 0]), bytes(64)), "2^63"),
        (pack(entry(shape=[1] * 9), bytes(64)), "the limit is 8"),
        (pack(entry(dtype="F4", shape=[]), bytes(64)), "not whole bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_named_as_such(run, tmp_path, contents, message):
    path = tmp_path / "damaged"
    path.write_bytes(contents)
    error = run(path, status=2)
    assert message in error
    assert str(path) in error


def test_a_failure_leaves_the_output_and_the_input_as_they_were(tilejit, tmp_path):
    source, output = save(tmp_path / "in", OPERANDS), tmp_path / "out"
    before = source.read_bytes()
    output.write_text("precious")
    tilejit("run", "b=nvfp4", "--in", source, "-o", output, "--device", "cpu", status=2)
    assert "is an input" in tilejit("run", "--in", source, "-o", source, "--device", "cpu", status=2).stderr
    tilejit("run", "--in", source, "-o", tmp_path / "missing" / "out", "--device", "cpu", status=1)
    assert (output.read_text(), source.read_bytes()) == ("precious", before)
    assert sorted(tmp_path.iterdir()) == [source, output]


def test_a_device_that_is_misspelt_or_absent_is_refused(run):
    assert "cuda, cuda:N or cpu" in run(OPERANDS, status=2, device="gpu")
    assert run(OPERANDS, status=3, device="cuda:999")
