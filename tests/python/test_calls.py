import itertools

import pytest
import tilejit
import torch
from oracle import (
    EPILOGUES,
    FORMATS,
    PAIRS,
    ROOT,
    TOKEN_FORMATS,
    assert_close,
    decode,
    error,
    product,
    quantized,
    randn,
    raw,
    swiglu,
    weights,
)
from safetensors import safe_open
from safetensors.torch import load_file
from tilejit import QTensor, _library
from tilejit._formats import DTYPES, QUANTIZED
from tilejit._reading import read_layer

VECTORS = ROOT / "tests" / "data" / "vectors"


def vectors(*kinds):
    paths = [path for kind in kinds for path in sorted(VECTORS.glob(f"{kind}-*.safetensors"))]
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def read_vector(path, device):
    metadata = safe_open(path, "pt").metadata()
    words = dict(word.split("=") for word in metadata["words"].split())
    return load_file(path, device), words, metadata.get("layer")


@vectors("gemm", "checkpoint")
def test_products_give_other_projects_results(device, path):
    tensors, words, layer = read_vector(path, device)

    def operand(name):
        layouts = words.get(f"{name}_scales", "rows"), words.get(f"{name}_layout", "nk")
        return QTensor(
            words[name], tensors[name], tensors[f"{name}_scale"], tensors.get(f"{name}_global_scale"), *layouts
        )

    w, bias = read_layer(tensors, layer)[:2] if layer else (operand("b"), tensors.get("bias"))
    options = {key: words.get(key) for key in ("quantize_a", "epilogue")}
    if "quantize_a" in words:
        options |= {"global_scale": tensors.get("a_global_scale"), "scale_ub": tensors.get("scale_ub")}
    x, out_dtype = operand("a") if "a" in words else tensors["a"], torch.float32 if "out" in words else None
    y = tilejit.gemm(x, w, bias, out_dtype, offsets=tensors.get("offsets"), **options)

    expected, tolerance = tensors["expect.out"], tensors["tolerance.out"]
    rounded = expected.to(y.dtype)
    right = ((y.float() - expected).abs() <= tolerance) | (y == rounded) | (y.isnan() & expected.isnan())
    assert y.shape == expected.shape
    assert right[: int(tensors["offsets"][-1]) if "offsets" in tensors else None].all()


@vectors("quantize")
def test_quantizers_give_other_projects_bytes(device, path):
    tensors, words, _ = read_vector(path, device)
    options = {key: tensors.get(key) for key in ("global_scale", "valid_rows")}
    q = tilejit.quantize(
        tensors["x"], words["to"], scale_rule=words.get("scale_rule"), align=int(words.get("align", 0)), **options
    )
    for name, result in {"q": q.data, "scale": q.scale, "global_scale": q.global_scale}.items():
        if (expected := tensors.get(f"expect.{name}")) is not None:
            ignored = raw(tensors[f"ignore.{name}"]).bool() if f"ignore.{name}" in tensors else False
            assert result.shape == expected.shape
            assert ((raw(result) == raw(expected)) | ignored).all()


@pytest.mark.parametrize(
    ("a", "b", "epilogue"),
    [(*pair, epilogue) for pair, epilogue in zip(PAIRS, itertools.cycle(reversed(_library.EPILOGUE_INFO)))],
)
def test_every_pair_multiplies_and_the_epilogues_take_turns(device, a, b, epilogue):
    x = randn(5, 128, device=device, dtype=DTYPES[a]) if a in DTYPES else weights(5, 128, device=device, format=a)
    w = weights(64, 128, device=device, format=b)
    assert_close(tilejit.gemm(x, w, epilogue=epilogue), EPILOGUES[epilogue](product(x, w)))


@pytest.mark.parametrize("limits", [{}, {"gate_limit": 1.5}, {"gate_limit": 20, "up_limit": 0.75}])
@pytest.mark.parametrize("epilogue", _library.LIMITED_EPILOGUES)
def test_limits_replace_an_epilogues_own(device, epilogue, limits):
    x, w = 16 * randn(5, 128, device=device), weights(64, 128, device=device)
    expected = EPILOGUES[epilogue](product(x, w), **limits)
    assert_close(tilejit.gemm(x, w, epilogue=epilogue, **limits), expected)
    assert_close(tilejit.Linear(w, epilogue=epilogue, **limits)(x), expected)
    compiled = torch.compile(tilejit.gemm, fullgraph=True, backend="aot_eager")
    assert_close(compiled(x, w, epilogue=epilogue, **limits), expected)


@pytest.mark.parametrize(("epilogue", "limits"), [("relu2", {}), ("situ", {"gate_limit": 0.5, "up_limit": 1})])
def test_an_expert_layer_takes_limits_and_an_ungated_epilogue(device, epilogue, limits):
    x, gate_up = randn(3, 64), weights(2, 64, 64)
    hidden = EPILOGUES[epilogue](product(x, gate_up)[1], **limits).bfloat16()
    down = weights(2, 64, hidden.shape[-1])
    arguments = [value.to(device) for value in (x, gate_up, down, torch.ones(3, 1).int(), torch.ones(3, 1))]
    assert_close(tilejit.moe(*arguments, epilogue, **limits), product(hidden, down)[1])


SLICES = {
    "leading dimensions": lambda x: x[:, :, :128].contiguous(),
    "one dimension": lambda x: x[1, 2, :128],
    "columns": lambda x: x[:, :, 128:256],
    "misaligned": lambda x: x[:, :, 1:129],
    "every other row": lambda x: x[0, ::2, :128],
    "uneven rows": lambda x: x[:, 1:4, :128],
    "every other column": lambda x: x[:, :, :256:2],
    "swapped": lambda x: x[:, :, :128].transpose(0, 1),
    "broadcast": lambda x: x[0, :1, :128].expand(4, 128),
}


@pytest.mark.parametrize("name", SLICES)
def test_slices_are_read_where_they_lie(device, name):
    w, bias = weights(48, 128, device=device), randn(96, device=device)[::2]
    for _ in range(2):  # the second call finds the first one's struct
        x = SLICES[name](randn(3, 6, 272, device=device))
        assert_close(tilejit.gemm(x, w, bias), product(x, w, bias))
        for format in FORMATS:
            assert torch.equal(decode(quantized(x, format)), decode(quantized(x.cpu().contiguous(), format)))


def test_weights_may_be_a_shard_with_a_global_scale_for_each_row(device):
    x, whole = randn(7, 64, device=device), weights(64, 128, device=device)
    w = QTensor("nvfp4", whole.data[8:40, 32:], whole.scale[8:40, 4:], torch.rand(32).to(device))
    assert_close(tilejit.gemm(x, w), product(x, w))
    assert_close(tilejit.dequantize(w), decode(w))


@pytest.mark.parametrize("format", FORMATS)
def test_pytorchs_narrow_types_mean_what_bytes_do(device, format):
    x, w = randn(3, 128, device=device), weights(32, 128, device=device, format=format)
    scale_dtypes = QUANTIZED[format].scale_dtypes if w.scale.itemsize == 1 else [w.scale.dtype]
    for data_dtype, scale_dtype in itertools.product(QUANTIZED[format].data_dtypes, scale_dtypes):
        typed = QTensor(format, w.data.view(data_dtype), w.scale.view(scale_dtype), w.global_scale)
        assert_close(tilejit.gemm(x, typed), product(x, w))


@pytest.mark.parametrize("format", FORMATS)
def test_without_a_scale_every_scale_is_one(format):
    byte = 0x38 if "fp8" in format else 0x99 if format == "int4" else 0x22  # ones
    w = QTensor(format, torch.full((3, 32), byte, dtype=torch.uint8))
    assert (tilejit.dequantize(w) == 1).all()


@pytest.mark.parametrize("format", TOKEN_FORMATS)
def test_quantize_a_equals_the_two_steps(device, format):
    x, w = randn(2, 5, 128, device=device), weights(32, 128, device=device, format=format)
    assert_close(tilejit.gemm(x, w, quantize_a=format), product(tilejit.quantize(x.cpu(), format), w))


@pytest.mark.parametrize("scales", [name for name in _library.SCALE_LAYOUTS if name != "rows"])
def test_swizzled_scales_are_padded_for_each_matrix(scales):
    x, w = randn(2, 5, 96), weights(24, 96, format="mxfp4")
    plain, swizzled = tilejit.quantize(x, "mxfp4"), tilejit.quantize(x, "mxfp4", scales=scales)
    assert swizzled.scale.shape == {"128x4": (2, 128, 4), "aiter": (2, 32, 8)}[scales]
    assert torch.equal(tilejit.dequantize(swizzled, torch.float32).double(), decode(plain))
    assert_close(tilejit.gemm(swizzled, w), product(plain, w))


def test_each_matrix_of_a_batch_has_its_own_weights_and_bias(device):
    x, w, bias = randn(2, 3, 5, 64, device=device), weights(2, 3, 40, 64, device=device), randn(2, 3, 40, device=device)
    w.global_scale = torch.rand(2, 3, 1).to(device)
    assert_close(tilejit.gemm(x, w, bias), product(x, w, bias[:, :, None]))


class Holder(torch.nn.Module):
    """Keeps prepared weights as an engine does."""

    def __init__(self, w):
        super().__init__()
        self.format = w.format
        self.weight, self.outline = (torch.nn.Parameter(t.clone(), requires_grad=False) for t in (w.data, w.scale))
        self.register_buffer("global_scale", w.global_scale)

    def forward(self, x):
        return tilejit.gemm(x, QTensor(self.format, self.weight, self.outline, self.global_scale, layout="prepared"))


@pytest.mark.parametrize("format", FORMATS)
def test_prepared_weights_can_be_taken_apart_and_rebuilt(device, format):
    first, second = (weights(48, 256, format=format) for _ in range(2))
    x = randn(3, 256).to(device, torch.bfloat16)
    layer = Holder(tilejit.prepare(first)).to(device)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(x), tilejit.gemm(x, tilejit.prepare(first.to(device))))
    layer.load_state_dict(Holder(tilejit.prepare(second)).state_dict())
    assert torch.equal(compiled(x), tilejit.gemm(x, tilejit.prepare(second.to(device))))


def test_parts_that_are_not_those_of_prepared_weights_are_refused():
    stored = weights(48, 256)
    w, x = tilejit.prepare(stored), randn(3, 256).to(torch.bfloat16)
    for scale in (None, stored.scale, torch.empty(0)):
        with pytest.raises(ValueError, match=r"^scale: .* tilejit\.prepare"):
            QTensor(w.format, w.data, scale, layout="prepared")
    with pytest.raises(ValueError, match=r"^zero: "):
        QTensor(w.format, w.data, w.scale, layout="prepared", zero=w.scale)
    with pytest.raises(ValueError, match=r"^w: its data is not"):
        tilejit.gemm(x, QTensor(w.format, w.data[:-256], w.scale, layout="prepared"))


@pytest.mark.parametrize("format", FORMATS)
def test_prepared_weights_give_the_same_products_and_the_original_back(device, format):
    x, w = randn(2, 5, 96, device=device), weights(2, 40, 96, device=device, format=format)
    quantize_a, prepared = None if QUANTIZED[format].takes_16_bit else format, tilejit.prepare(w)
    assert (prepared.shape, prepared.layout) == (w.shape, "prepared")
    a = tilejit.quantize(x.cpu(), format) if quantize_a else x
    assert_close(tilejit.gemm(x, prepared, quantize_a=quantize_a), product(a, w))
    original = tilejit.unprepare(prepared.to("cpu").to(device))
    assert torch.equal(raw(original.data), raw(w.data))
    assert torch.equal(raw(original.scale), raw(w.scale))


def test_out_may_be_a_slice_and_nothing_beside_it_is_written(device):
    x, w, whole = randn(5, 64, device=device), weights(32, 64, device=device), randn(5, 64, device=device)
    before, out = whole.clone(), whole[:, 16:48]
    assert tilejit.gemm(x, w, out=out) is out
    assert_close(out, product(x, w))
    assert torch.equal(whole[:, :16], before[:, :16])
    assert torch.equal(whole[:, 48:], before[:, 48:])
    assert whole._version > before._version


def test_empty_operands_give_empty_results(device):
    w = weights(32, 64, device=device)
    assert tilejit.gemm(randn(2, 0, 64, device=device), w).shape == (2, 0, 32)
    assert tilejit.gemm(randn(0, 3, 64, device=device), weights(0, 32, 64, device=device)).shape == (0, 3, 32)
    assert tilejit.quantize(randn(0, 3, 64, device=device), "nvfp4", scales="128x4").global_scale == 1


@pytest.mark.parametrize("format", FORMATS)
def test_an_expert_layer_sums_its_experts_and_skips_minus_one(device, format):
    gate_up, down = weights(4, 128, 96, format=format), weights(4, 96, 64, format=format)
    x, biases, routing = randn(2, 3, 96), (randn(4, 128), randn(4, 96, dtype=torch.float32)), torch.rand(2, 3, 2)
    ids = torch.tensor([[0, 3], [3, -1], [1, 0], [-1, -1], [3, 1], [0, 1]]).view(2, 3, 2)
    arguments = [value.to(device) for value in (x, gate_up, down, ids, routing)]
    y = tilejit.moe(*arguments, gate_up_bias=biases[0].to(device), down_bias=biases[1].to(device))

    def project(x, w, bias):
        x = x.double() if QUANTIZED[format].takes_16_bit else decode(tilejit.quantize(x, format))
        return x @ decode(w).mT + bias[:, None]

    hidden = swiglu(project(x.view(6, 96), gate_up, biases[0])).bfloat16()
    shares = ((ids.view(6, 2) == torch.arange(4).view(4, 1, 1)) * routing.view(6, 2)).sum(-1, keepdim=True)
    # It rounds three times, and with fp8-row one rounding may tip the next.
    assert error(y, (project(hidden, down, biases[1]) * shares).sum(0).view(x.shape)) < 3 * 2**-8


X, W, EXPERTS = randn(4, 64), weights(64, 64), weights(2, 64, 64)
IDS, ROUTING = torch.zeros(4, 1, dtype=torch.int32), torch.ones(4, 1)
MISTAKES = [
    ("x", TypeError, lambda: tilejit.gemm(X.float(), W)),
    ("x", TypeError, lambda: tilejit.gemm([1.0], W)),
    ("x", ValueError, lambda: tilejit.gemm(X[:, :32], W)),
    ("x", ValueError, lambda: tilejit.gemm(X, EXPERTS)),
    ("x", ValueError, lambda: tilejit.gemm(W, weights(8, 64, format="fp8-row"))),
    ("x", ValueError, lambda: tilejit.quantize(X[:, :24], "nvfp4")),
    ("w", TypeError, lambda: tilejit.gemm(X, X)),
    ("w", ValueError, lambda: tilejit.gemm(X, W.to("meta"))),
    ("w", ValueError, lambda: tilejit.gemm(X, weights(7, 64), epilogue="swiglu")),
    ("w", ValueError, lambda: tilejit.prepare(weights(8, 24, format="fp8-row"))),
    ("w.global_scale", ValueError, lambda: tilejit.gemm(X, QTensor("nvfp4", W.data, W.scale, torch.ones(3)))),
    ("bias", ValueError, lambda: tilejit.gemm(X, W, randn(63))),
    ("bias", TypeError, lambda: tilejit.gemm(X, W, torch.zeros(64, dtype=torch.int32))),
    ("bias", TypeError, lambda: tilejit.gemm(X, W, 1.0)),
    ("out_dtype", TypeError, lambda: tilejit.gemm(X, W, out_dtype=torch.int8)),
    ("out", ValueError, lambda: tilejit.gemm(X, W, out=randn(4, 32))),
    ("out", ValueError, lambda: tilejit.gemm(X, W, out=randn(64, 4).T)),
    ("out", TypeError, lambda: tilejit.gemm(X, W, out=randn(4, 64), out_dtype=torch.float32)),
    ("epilogue", ValueError, lambda: tilejit.gemm(X, W, epilogue="gelu")),
    ("epilogue", ValueError, lambda: tilejit.moe(X, EXPERTS, EXPERTS, IDS, ROUTING, "none")),
    ("gate_limit", ValueError, lambda: tilejit.gemm(X, W, epilogue="swiglu", gate_limit=7)),
    ("up_limit", ValueError, lambda: tilejit.gemm(X, W, epilogue="situ", up_limit=0)),
    ("up_limit", TypeError, lambda: tilejit.gemm(X, W, epilogue="situ", up_limit=torch.ones(()))),
    ("quantize_a", ValueError, lambda: tilejit.gemm(X, W, quantize_a="mxfp4")),
    ("global_scale", ValueError, lambda: tilejit.gemm(X, W, global_scale=2.0)),
    ("offsets", ValueError, lambda: tilejit.gemm(X, EXPERTS, offsets=torch.tensor([0, 4]))),
    ("tile", TypeError, lambda: tilejit.gemm(X, W, tile=128)),
    ("format", ValueError, lambda: tilejit.quantize(X, "int8")),
    ("scale_rule", ValueError, lambda: tilejit.quantize(X, "mxfp4", scale_rule="round")),
    ("valid_rows", ValueError, lambda: tilejit.quantize(X, "fp8-row", valid_rows=torch.tensor([1, 2]))),
    ("data", TypeError, lambda: QTensor("nvfp4", X)),
    ("scale", ValueError, lambda: QTensor("nvfp4", W.data, W.scale[:-1])),
    ("scale", ValueError, lambda: QTensor("nvfp4", W.data, W.scale, scales="128x4")),
    ("w_down", ValueError, lambda: tilejit.moe(X, EXPERTS, EXPERTS, IDS, ROUTING)),
    ("topk_ids", ValueError, lambda: tilejit.moe(X, EXPERTS, weights(2, 64, 32), IDS[:3], ROUTING[:3])),
    ("topk_ids", TypeError, lambda: tilejit.moe(X, EXPERTS, weights(2, 64, 32), ROUTING, ROUTING)),
]


@pytest.mark.parametrize(("argument", "kind", "call"), MISTAKES)
def test_a_mistake_names_its_argument(argument, kind, call):
    with pytest.raises(kind, match=f"^{argument}: "):
        call()


W8, DOWN = weights(64, 64, format="fp8-row"), weights(2, 64, 32)
EXPERTS8 = weights(2, 64, 64, format="fp8-row"), weights(2, 64, 32, format="fp8-row")
TAKERS_OF_A_SCALE = [
    ("global_scale", lambda **scale: tilejit.quantize(X, "nvfp4", **scale)),
    ("global_scale", lambda **scale: tilejit.gemm(X, W, quantize_a="nvfp4", **scale)),
    ("global_scale", lambda **scale: tilejit.tune(X, W, quantize_a="nvfp4", **scale)),
    ("global_scale", lambda **scale: QTensor("nvfp4", W.data, W.scale, **scale)),
    ("scale_ub", lambda **scale: tilejit.quantize(X, "fp8-row", **scale)),
    ("scale_ub", lambda **scale: tilejit.gemm(X, W8, quantize_a="fp8-row", **scale)),
    ("scale_ub", lambda **scale: tilejit.moe(X, *EXPERTS8, IDS, ROUTING, **scale)),
    ("scale_ub", lambda **scale: tilejit.Linear(W8, **scale)),
    ("input_scale", lambda **scale: tilejit.Linear(W, quantize_a="nvfp4", **scale)),
    ("gate_up_input_scale", lambda **scale: tilejit.moe(X, EXPERTS, DOWN, IDS, ROUTING, quantize_a="nvfp4", **scale)),
    ("down_input_scale", lambda **scale: tilejit.moe(X, EXPERTS, DOWN, IDS, ROUTING, quantize_a="nvfp4", **scale)),
]


@pytest.mark.parametrize(("argument", "call"), TAKERS_OF_A_SCALE)
def test_a_number_for_a_scale_must_be_positive_and_finite_in_float32(argument, call):
    for value in (0, 0.0, -0.0, -1, -2.5, float("nan"), float("inf"), -float("inf"), 1e-50, 1e-40, 1e39, 10**400):
        with pytest.raises(ValueError, match=f"^{argument}: .* positive"):
            call(**{argument: value})
    for value in (1200, 0.01):
        call(**{argument: value})
