"""One module for each contender, with the functions of `Contender`. Importing it fails if the peer is missing."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ..problems import Problem

if TYPE_CHECKING:
    from torch import Tensor

    from ..cases import Case

Setting = dict[str, Any]
Call = Callable[[], "Tensor"]


class Contender(Protocol):
    def settings(self, problem: Problem) -> list[Setting]:
        """Each is checked and timed, and the fastest counts. Raises Unsupported."""

    def load(self, case: "Case", setting: Setting, /) -> Call:
        """Does what a server does once, untimed, and returns what it does for every batch."""


class Entry(NamedTuple):
    title: str
    distribution: str  # whose version is recorded


CONTENDERS = {
    "tilejit": Entry("tilejit", "tilejit"),
    "humming": Entry("Humming", "humming-kernels"),
    "dot_scaled": Entry("Triton dot_scaled", "triton"),
    "scaled_mm": Entry("torch._scaled_mm", "torch"),
    "cublas": Entry("cuBLAS bf16", "torch"),
    "grouped_mm": Entry("torch._grouped_mm bf16", "torch"),
}
