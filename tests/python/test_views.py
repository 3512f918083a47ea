"""A view of any tensor argument gives what a plain copy of it gives."""

import pytest
import tilejit
import torch
from oracle import FORMATS, TOKEN_FORMATS, assert_close, product, randn, raw, weights
from tilejit import QTensor
from tilejit._formats import QUANTIZED


def negated(tensor):
    """Its memory holds the negatives, as that of `z.conj().imag` does."""
    return torch._neg_view(-tensor)


def lying(tensor, strides, offset=0):
    """As much of the tensor as these strides can hold, among other bytes."""
    size = offset + 1 + sum((count - 1) * stride for count, stride in zip(tensor.shape, strides, strict=True))
    memory = torch.full((size,), 3, dtype=tensor.dtype)
    places = torch.arange(size).as_strided(tensor.shape, strides, offset)
    memory[places] = tensor.cpu()
    return memory.to(tensor.device).as_strided(tensor.shape, strides, offset)


def reversed_strides(tensor):
    return torch.empty(tensor.shape[::-1]).stride()[::-1]


VIEWS = {
    "negated": negated,
    "negated and strided": lambda t: torch._neg_view(lying(-t, [3 * stride for stride in t.stride()])),
    "offset": lambda t: lying(t, t.stride(), offset=1),
    "strided": lambda t: lying(t, [2 * stride for stride in t.stride()], offset=3),
    "transposed": lambda t: lying(t, reversed_strides(t)),
    "overlapping": lambda t: lying(t, [1] * t.dim()),
    "first expanded": lambda t: lying(t, [0, *t.stride()[1:]][: t.dim()]),
    "last expanded": lambda t: lying(t, [*t.stride()[:-1], 0][: t.dim()]),
    "all expanded": lambda t: lying(t, [0] * t.dim()),
}


def parts(name, w):
    """PyTorch does little with its narrow types, so they are bytes here."""
    data, scale = (t.view(torch.uint8) if t.itemsize == 1 else t for t in (w.data, w.scale))
    tensors = {name: data, f"{name}_scale": scale, f"{name}_global_scale": torch.rand(w.shape[:-1]) + 0.5}
    if QUANTIZED[w.format].has_group_size:
        # Some kernels round a scaled weight to bf16, and some do not. A scale of four bits leaves nothing to round.
        tensors[f"{name}_scale"] = (scale.view(torch.int16) & ~15).view(scale.dtype)
        tensors[f"{name}_zero"] = torch.randint(16, scale.shape, dtype=torch.uint8)
    return {key: tensor for key, tensor in tensors.items() if tensor.numel()}


def whole(format, tensors, name, **layouts):
    scales = tensors.get(f"{name}_scale"), tensors[f"{name}_global_scale"]
    return QTensor(format, tensors[name], *scales, zero=tensors.get(f"{name}_zero"), **layouts)


def token_format(format):
    return format if format in TOKEN_FORMATS else "fp8-group"


def quantizer_option(format):
    facts = QUANTIZED[format]
    if facts.has_global_scale:
        return {"global_scale": torch.tensor(0.01)}
    return {"scale_ub": torch.tensor([1.5])} if facts.has_scale_ub else {}


def batch(format):
    option = quantizer_option(format)
    tensors = {"x": randn(2, 3, 64), "bias": randn(2, 8), **parts("w", weights(2, 8, 64, format=format)), **option}
    return tensors, lambda t: tilejit.gemm(
        t["x"], whole(format, t, "w"), t["bias"], quantize_a=token_format(format), **{name: t[name] for name in option}
    )


def groups(format):
    tensors = parts("x", weights(5, 64, format=token_format(format))) | parts("w", weights(2, 8, 64, format=format))
    tensors |= {"x_global_scale": torch.tensor(0.5), "offsets": torch.tensor([0, 2, 5], dtype=torch.int32)}
    return tensors, lambda t: tilejit.gemm(
        whole(token_format(format), t, "x"),
        whole(format, t, "w"),
        offsets=t["offsets"],
        out=torch.zeros(5, 8, device=t["x"].device),
    )


def layer(format):
    tensors = parts("up", weights(3, 64, 64, format=format)) | parts("down", weights(3, 64, 32, format=format))
    tensors |= {"x": randn(4, 64), "ids": torch.randint(3, (4, 2)), "routing": torch.rand(4, 2), "bias": randn(3, 64)}
    return tensors, lambda t: tilejit.moe(
        t["x"], whole(format, t, "up"), whole(format, t, "down"), t["ids"], t["routing"], down_bias=t["bias"]
    )


def quantizing(format):
    options = quantizer_option(format)
    if QUANTIZED[format].has_scale_ub:
        options["valid_rows"] = torch.tensor([[1, 3], [2, 0]])
    return {"x": randn(2, 2, 3, 128), **options}, lambda t: tilejit.dequantize(tilejit.quantize(format=format, **t))


def dequantizing(format):
    tensors = parts("w", weights(2, 3, 64, format=format)) | {"w_global_scale": torch.tensor([0.5])}
    return tensors, lambda t: tilejit.dequantize(whole(format, t, "w"))


def preparing(format):
    return parts("w", weights(2, 8, 64, format=format)), lambda t: tilejit.dequantize(
        tilejit.prepare(whole(format, t, "w"))
    )


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("case", [batch, groups, layer, quantizing, dequantizing, preparing])
def test_a_view_of_any_argument_gives_what_its_copy_gives(device, case, format):
    tensors, call = case(format)
    tensors = {name: tensor.to(device) for name, tensor in tensors.items()}
    call(tensors)  # a negated view must not pass for this call's tensor
    for name, tensor in tensors.items():
        for kind, make in VIEWS.items():
            view = make(tensor)
            expected = call(tensors | {name: torch.empty_like(tensor).copy_(view)})
            for _ in range(2):  # the second call may find the first one's struct
                found = call(tensors | {name: view})
                if not torch.equal(raw(found), raw(expected)):
                    # On a GPU another kernel, with another order of sums, takes what is misaligned.
                    assert device == "cuda", f"{name}, {kind}"
                    assert_close(found, expected)


def test_the_imaginary_part_of_a_conjugate_is_negated(device):
    z, w = torch.randn(1, 64, dtype=torch.complex64).to(device), weights(64, 64, device=device)
    x, bias = randn(3, 64, device=device), z[0].conj().imag
    assert_close(tilejit.gemm(x, w, bias), product(x, w, -z[0].imag))
    assert torch.equal(tilejit.quantize(z.conj().imag, "mxfp4").data, tilejit.quantize(-z.imag, "mxfp4").data)


def test_a_negated_out_reads_as_the_result(device):
    x, w, memory = randn(3, 64, device=device), weights(8, 64, device=device), randn(3, 8, device=device)
    assert_close(tilejit.gemm(x, w, out=torch._neg_view(memory)), product(x, w))
    assert_close(memory, -product(x, w))


@pytest.mark.parametrize("kind", ["overlapping", "first expanded", "strided"])
def test_an_out_that_cannot_be_written_in_place_is_refused(device, kind):
    x, w = randn(3, 64, device=device), weights(8, 64, device=device)
    with pytest.raises(ValueError, match=r"^out"):
        tilejit.gemm(x, w, out=VIEWS[kind](randn(3, 8, device=device)))


def test_a_strided_view_of_prepared_weights_is_refused():
    w = tilejit.prepare(weights(8, 64))
    w.data = VIEWS["strided"](w.data)
    for call in (tilejit.unprepare, lambda w: tilejit.gemm(randn(3, 64), w)):
        with pytest.raises(ValueError, match=r"^w: .*prepare"):
            call(w)
