"""The C API of <tilejit/tilejit.h> in ctypes. Nothing here needs PyTorch."""

import ctypes
import itertools
import logging
import os
import sys
from ctypes import c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

NATIVE = Path(os.environ.get("TILEJIT_BUILD_DIR") or Path(__file__).parent / "native").resolve()
library = ctypes.CDLL(str(NATIVE / "libtilejit.so"))
logger = logging.getLogger("tilejit")

EFFORT_MEASURE = 1
PRECISIONS = {"full": 0, "fast": 1}
WEIGHTS_SETTLED = 1
GATED_INTERLEAVED = 2
WHOLE_ROW = -1


class Error(RuntimeError):
    """A failure that is not the arguments' fault: no NVRTC, a kernel that is not cached, an error from CUDA."""


_EXCEPTIONS = {1: ValueError, 6: OSError, 7: MemoryError}
# The library's messages begin with a key of the problem. These have another name in Python.
_ARGUMENTS = {"a": "x", "m": "x", "k": "x", "a_scales": "x", "b": "w", "n": "w", "b_layout": "w", "groups": "w"}
_ARGUMENTS |= {"gate_up_a_global_scale": "gate_up_input_scale", "down_a_global_scale": "down_input_scale"}
_ARGUMENTS |= {"a_global_scale": "global_scale"}


def check(status: int, **arguments: str) -> None:
    if status:
        message = library.tilejit_last_error().decode(errors="replace")
        argument = (_ARGUMENTS | arguments).get(message.partition(":")[0])
        raise _EXCEPTIONS.get(status, Error)(f"{argument}: {message}" if argument else message)


def enum(argument: str, name: str, values: dict[str, int]) -> int:
    if name not in values:
        raise ValueError(f"{argument}: {name!r} is not one of {', '.join(filter(None, values))}")
    return values[name]


# ---- Structs ----


class Struct(ctypes.Structure):
    def __init__(self, **fields: object) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


def _fields(kind: type, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


def _array(name: str, dimensions: str = "row batch") -> list[tuple[str, Any]]:
    return [(name, c_void_p), *((f"{name}_{dimension}_stride", c_int64) for dimension in dimensions.split())]


def _weights(name: str, bias: str) -> list[tuple[str, Any]]:
    return _array(name) + _array(f"{name}_scale") + _array(f"{name}_global_scale") + _array(bias, "batch")


_SIZE = _fields(c_size_t, "size")
_GROUP_KEYS = _fields(c_int64, "group_size") + _fields(c_int32, "b_scale_type zeros")
_LIMITS = _fields(c_float, "gate_limit up_limit")
_WORKSPACE = _fields(c_void_p, "workspace") + _fields(c_size_t, "workspace_bytes")


class FormatInfo(Struct):
    _fields_ = (
        *_SIZE,
        *_fields(c_char_p, "name element_type scale_type"),
        *_fields(c_int32, "element_bits scale_bits scale_rows scale_k k_multiple"),
        ("unit_scale", c_uint32),
        *_fields(c_int32, "has_global_scale has_scale_rules has_scale_layouts has_weight_layouts has_group_size"),
        ("scale_rules", c_uint32),
    )


class LayoutInfo(Struct):
    _fields_ = (*_SIZE, ("name", c_char_p), *_fields(c_int32, "row_multiple byte_multiple"), ("transposed", c_int64))


class EpilogueInfo(Struct):
    _fields_ = (*_SIZE, ("name", c_char_p), *_fields(c_int32, "gating reserved"), *_LIMITS)


class ScaleRuleInfo(Struct):
    _fields_ = (*_SIZE, ("name", c_char_p))


class ContextOptions(Struct):
    _fields_ = _SIZE + _fields(c_char_p, "cache_dir tuning_file nvrtc") + _fields(c_int64, "device")


class PlanOptions(Struct):
    _fields_ = (
        *_SIZE,
        *_fields(c_char_p, "tile tile_file"),
        *_fields(c_int64, "max_workspace"),
        *_fields(c_int32, "effort reserved"),
    )


class Gemm(Struct):
    _fields_ = (
        *_SIZE,
        *_fields(c_int64, "min_m max_m n k batch groups"),
        *_fields(c_int32, "a b out quantize_a scale_rule a_scales b_scales b_layout epilogue prepared"),
        *_fields(c_int32, "precision reserved"),
        *_GROUP_KEYS,
        *_fields(c_int32, "batch_invariant masked"),
        ("residual", c_int64),
    )


class GemmArgs(Struct):
    _fields_ = (
        *_SIZE,
        ("m", c_int64),
        *_array("a"),
        *_array("a_scale"),
        *_fields(c_void_p, "a_global_scale scale_ub"),
        *_weights("b", "bias"),
        ("offsets", c_void_p),
        *_array("out"),
        *_WORKSPACE,
        ("bias_format", c_int32),
        ("flags", c_uint32),
        *_LIMITS,
        *_array("b_zero"),
        ("a_scale_column_stride", c_int64),
        *_array("residual"),
        ("counts", c_void_p),
    )


class Moe(Struct):
    _fields_ = (
        *_SIZE,
        *_fields(c_int64, "min_m max_m n k groups top_k"),
        *_fields(c_int32, "a b out quantize_a scale_rule b_scales b_layout epilogue"),
        ("prepared", c_int64),
        *_fields(c_int32, "precision reserved"),
        *_GROUP_KEYS,
        ("batch_invariant", c_int64),
    )


class MoeArgs(Struct):
    _fields_ = (
        *_SIZE,
        ("m", c_int64),
        *_array("a", "row"),
        *_array("topk_ids", "row"),
        ("topk_id_bytes", c_int64),
        *_array("topk_weights", "row"),
        *_weights("gate_up", "gate_up_bias"),
        *_fields(c_void_p, "gate_up_a_global_scale gate_up_scale_ub"),
        *_weights("down", "down_bias"),
        *_fields(c_void_p, "down_a_global_scale down_scale_ub"),
        *_array("out", "row"),
        *_WORKSPACE,
        *_fields(c_int32, "topk_weights_format gate_up_bias_format down_bias_format"),
        ("flags", c_uint32),
        *_LIMITS,
        *_array("gate_up_zero"),
        *_array("down_zero"),
        *_array("residual", "row"),
    )


class Weights(Struct):
    _fields_ = (
        *_SIZE,
        *_fields(c_int64, "n k matrices"),
        *_fields(c_int32, "b b_scales b_layout reserved"),
        *_GROUP_KEYS,
    )


class PrepareArgs(Struct):
    _fields_ = (
        *_SIZE,
        *_array("b"),
        *_array("b_scale"),
        ("prepared", c_void_p),
        ("prepared_bytes", c_int64),
        *_array("b_zero"),
    )


class Quantize(Struct):
    _fields_ = (
        *_SIZE,
        *_fields(c_int64, "min_m max_m k batch align"),
        *_fields(c_int32, "from to scales scale_rule"),
        *_GROUP_KEYS,
    )


class QuantizeArgs(Struct):
    _fields_ = (
        *_SIZE,
        ("m", c_int64),
        *_array("x", "element row batch outer"),
        ("inner_batch", c_int64),
        *_array("q"),
        *_array("scale"),
        *_fields(c_void_p, "global_scale global_scale_out scale_ub valid_rows"),
        ("valid_rows_bytes", c_int64),
        *_WORKSPACE,
        *_array("zero"),
    )


# ---- Functions ----


def _function(name: str, *arguments: type, result: type | None = c_int32) -> "ctypes._NamedFuncPointer":
    function: ctypes._NamedFuncPointer = getattr(library, f"tilejit_{name}")
    function.argtypes, function.restype = arguments, result
    return function


class Operation(NamedTuple):
    args: type[Struct]
    plan: "ctypes._NamedFuncPointer"
    execute: "ctypes._NamedFuncPointer"
    reference: "ctypes._NamedFuncPointer"


def _operation(name: str, args: type[Struct], plan: str = "") -> Operation:
    return Operation(
        args,
        _function(f"plan_{plan or name}", c_void_p, c_char_p, ctypes.POINTER(PlanOptions), ctypes.POINTER(c_void_p)),
        _function(f"execute_{name}", c_void_p, ctypes.POINTER(args), c_void_p),
        _function(f"reference_{name}", c_char_p, ctypes.POINTER(args)),
    )


OPERATIONS = {
    "gemm": _operation("gemm", GemmArgs),
    "moe": _operation("moe", MoeArgs),
    "prepare": _operation("prepare", PrepareArgs),
    "unprepare": _operation("unprepare", PrepareArgs, plan="prepare"),
    "quantize": _operation("quantize", QuantizeArgs),
    "dequantize": _operation("dequantize", QuantizeArgs),
}

_function("last_error", result=c_char_p)
_function("version", result=c_char_p)
_function("context_create", ctypes.POINTER(ContextOptions), ctypes.POINTER(c_void_p))
_function("plan_workspace", c_void_p, c_int64, result=c_size_t)
_function("plan_tile", c_void_p, c_int64, result=c_char_p)
_function("plan_destroy", c_void_p, result=None)
_function("prepared_bytes", ctypes.POINTER(Weights), ctypes.POINTER(c_int64))
_function("is_pair", c_int32, c_int32)


def version() -> str:
    return str(library.tilejit_version().decode())


_LogCallback = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)
_LOG_LEVELS = {1: logging.ERROR, 2: logging.WARNING, 3: logging.INFO}
_log = _LogCallback(lambda level, message, _: logger.log(_LOG_LEVELS[level], "%s", message.decode(errors="replace")))
if not os.environ.get("TILEJIT_LOG"):
    _function("set_log_callback", _LogCallback, c_int32, c_void_p, result=None)(_log, max(_LOG_LEVELS), None)


def find_nvrtc(cuda_major: str = "") -> str | None:
    """The NVRTCs to try, as a list for the library, unless $TILEJIT_NVRTC has chosen.

    NVIDIA's wheels that Python can import come first. A driver loads cubins from its own major version and earlier
    ones, so the one that PyTorch runs on is safe, and else the oldest. The rest serve a GPU that it does not know.
    """
    if os.environ.get("TILEJIT_NVRTC"):
        return None
    found = [file for folder in sys.path if folder for file in Path(folder).glob("nvidia/cu*/lib/libnvrtc.so.1[2-9]")]
    if not found:
        return None
    paths = [str(file) for file in sorted(found, key=lambda file: (file.suffix != f".{cuda_major}", file.suffix))]
    if ":" in paths[0]:  # a list cannot hold it
        return paths[0]
    return ":".join([*paths, "search"])


# ---- The library's tables ----

_Info = TypeVar("_Info", bound=Struct)


def _read_table(table: str, kind: type[_Info], first: int = 0) -> tuple[dict[str, int], dict[str, _Info]]:
    """By name: each row's value in its enum, and its properties."""
    describe = _function(f"describe_{table}", c_int32, ctypes.POINTER(kind))
    values, rows = {}, {}
    for value in itertools.count(first):
        row = kind()
        if describe(value, row):
            break
        name = row.name.decode()
        values[name], rows[name] = value, row
    return values, rows


FORMATS, FORMAT_INFO = _read_table("format", FormatInfo, first=1)
SCALE_LAYOUTS, SCALE_LAYOUT_INFO = _read_table("scale_layout", LayoutInfo)
WEIGHT_LAYOUTS, WEIGHT_LAYOUT_INFO = _read_table("weight_layout", LayoutInfo)
EPILOGUES, EPILOGUE_INFO = _read_table("epilogue", EpilogueInfo)
SCALE_RULES, _ = _read_table("scale_rule", ScaleRuleInfo)
QUANTIZERS = {name: FORMATS[name] for name, row in FORMAT_INFO.items() if row.scale_type or row.has_global_scale}
GATED_EPILOGUES = tuple(name for name, row in EPILOGUE_INFO.items() if row.gating)
LIMITED_EPILOGUES = tuple(name for name, row in EPILOGUE_INFO.items() if row.gate_limit)

# An option that is left out is "", and takes its enum's default.
FORMATS[""] = QUANTIZERS[""] = EPILOGUES[""] = SCALE_RULES[""] = 0


def is_pair(a: str, b: str) -> bool:
    """Whether there is a product of these formats."""
    return bool(library.tilejit_is_pair(FORMATS[a], FORMATS[b]))


def scale_rule_of(format: str, rule: str) -> int:
    """To the library the first rule's value stands for any format's default, so it cannot refuse that one."""
    value, rules = (
        enum("scale_rule", rule, SCALE_RULES),
        FORMAT_INFO[format].scale_rules if format in FORMAT_INFO else 0,
    )
    if rule and rules and not rules >> value & 1:
        own = [name for name, bit in SCALE_RULES.items() if name and rules >> bit & 1]
        raise ValueError(f"scale_rule: {format} has no rule {rule}. Use {', '.join(own)}, or leave it out.")
    return value


def columns_per_output(epilogue: str) -> int:
    """A gated epilogue makes each output from a column of the gate and one of up."""
    enum("epilogue", epilogue, EPILOGUES)
    return 2 if epilogue in GATED_EPILOGUES else 1
