"""Matrix products in FP4, FP8 and INT4 for PyTorch.

PyTorch and the C library load only once a name here needs them, because vLLM imports this even with the plugin off.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._convert import convert
    from ._gemm import gemm, tune
    from ._layers import Experts, Linear
    from ._library import Error
    from ._moe import moe
    from ._pretrained import from_pretrained
    from ._qtensor import QTensor, prepare, unprepare
    from ._quantize import dequantize, quantize

__version__: str
__all__ = [
    "Error",
    "Experts",
    "Linear",
    "QTensor",
    "convert",
    "dequantize",
    "from_pretrained",
    "gemm",
    "moe",
    "prepare",
    "quantize",
    "tune",
    "unprepare",
]

_MODULES = {
    "_convert": ("convert",),
    "_gemm": ("gemm", "tune"),
    "_layers": ("Experts", "Linear"),
    "_moe": ("moe",),
    "_pretrained": ("from_pretrained",),
    "_qtensor": ("QTensor", "prepare", "unprepare"),
    "_quantize": ("dequantize", "quantize"),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "__version__"})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("Error", "__version__"):  # which need no PyTorch
            from ._library import Error, version

            globals().update(Error=Error, __version__=version())
            return globals()[name]
        if name not in __all__:
            raise AttributeError(f"module 'tilejit' has no attribute {name!r}")
        for module, names in _MODULES.items():
            loaded = importlib.import_module(f".{module}", __name__)
            globals().update({each: getattr(loaded, each) for each in names})
        return globals()[name]
