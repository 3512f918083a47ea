"""Expected values from PyTorch alone, and what else the tests share."""

import subprocess
import sys
from pathlib import Path

import tilejit
import torch
from tilejit import _library

ROOT = Path(__file__).resolve().parents[2]
CHECKPOINTS = ROOT / "tests" / "data" / "checkpoints"
FORMATS = [name for name in _library.QUANTIZERS if name]
PAIRS = [(a, b) for a in _library.FORMAT_INFO for b in FORMATS if _library.is_pair(a, b)]
TOKEN_FORMATS = [name for name in FORMATS if (name, name) in PAIRS]
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)


def randn(*shape, device="cpu", dtype=torch.bfloat16):
    return torch.randn(shape).to(device, dtype)


def quantized(x, format):
    """int4 gets groups that divide any K."""
    return tilejit.quantize(x, format, **({"group_size": 32} if format == "int4" else {}))


def weights(*shape, device="cpu", format="nvfp4"):
    """Quantized on the CPU, which spares a GPU the quantizer's kernels."""
    return quantized(randn(*shape) / shape[-1] ** 0.5, format).to(device)


def raw(tensor):
    return tensor.reshape(-1).contiguous().view(torch.uint8).cpu()


def decode(w):
    """The float64 values of a QTensor that is laid out as in checkpoints, or prepared."""
    w = tilejit.unprepare(w) if w.layout == "prepared" else w
    assert (w.scales, w.layout) == ("rows", "nk")
    data, scale, k = w.data.view(torch.uint8).cpu(), w.scale.cpu(), w.shape[-1]
    codes = torch.stack([data & 15, data >> 4], -1).flatten(-2).long()
    if w.format == "int4":
        size = k // scale.shape[-1]
        elements = codes - (8 if w.zero is None else w.zero.cpu().repeat_interleave(size, -1))
    else:
        size = {"nvfp4": 16, "mxfp4": 32, "mxfp8": 32, "fp8-group": 128, "fp8-block": 128}.get(w.format, k)
        elements = data.view(torch.float8_e4m3fn).double() if "fp8" in w.format else torch.cat([E2M1, -E2M1])[codes]

    if w.format == "nvfp4":
        scale = scale.view(torch.float8_e4m3fn)
    elif w.format in ("mxfp4", "mxfp8"):
        scale = 2.0 ** (scale.view(torch.uint8).double() - 127)
    elif w.format == "fp8-row":
        scale = scale.reshape(*w.shape[:-1], 1)
    elif w.format == "fp8-tensor":
        scale = torch.ones(1)
    elif w.format == "fp8-block" and len(w.shape) > 1:
        scale = scale.repeat_interleave(128, -2)[..., : w.shape[-2], :]
    values = elements * scale.double().repeat_interleave(size, -1)[..., :k]
    return values if w.global_scale is None else values * w.global_scale.cpu().double()[..., None]


def product(x, w, bias=0.0):
    a = decode(x) if isinstance(x, tilejit.QTensor) else x.detach().cpu().double()
    return a @ decode(w).mT + torch.as_tensor(bias).cpu().double()


def swiglu(y):
    gate, up = y.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def swiglu_oss(y):
    gate, up = y[..., ::2].clamp(max=7), y[..., 1::2].clamp(-7, 7)
    return gate * torch.sigmoid(1.702 * gate) * (up + 1)


def swiglu_clamped(y, gate_limit=10, up_limit=10):
    gate, up = y.chunk(2, -1)
    return torch.nn.functional.silu(gate.clamp(max=gate_limit)) * up.clamp(-up_limit, up_limit)


def situ(y, gate_limit=4, up_limit=25):
    gate, up = y.chunk(2, -1)
    return gate_limit * torch.tanh(gate / gate_limit) * torch.sigmoid(gate) * up_limit * torch.tanh(up / up_limit)


def geglu(y):
    gate, up = y.chunk(2, -1)
    return torch.nn.functional.gelu(gate, approximate="tanh") * up


EPILOGUES = {
    "none": lambda y: y,
    "swiglu": swiglu,
    "swiglu-oss": swiglu_oss,
    "swiglu-clamped": swiglu_clamped,
    "swiglu-oss-halves": lambda y: swiglu_oss(torch.stack(y.chunk(2, -1), -1).flatten(-2)),
    "situ": situ,
    "geglu": geglu,
    "relu2": lambda y: y.relu() ** 2,
}


def error(result, expected):
    assert result.shape == expected.shape
    expected = expected.detach().cpu().double()
    return float((result.detach().cpu().double() - expected).norm() / expected.norm())


def assert_close(result, expected):
    """The bound of docs/formats.md for bf16 results on zero-mean data."""
    assert error(result, expected) <= 2**-8 + 2**-11


def python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return done
