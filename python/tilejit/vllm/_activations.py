"""The epilogue that computes the activation of vLLM's experts."""

from typing import Any, NamedTuple

from ._schemes import Unsupported

_OSS = (7.0, 1.702, 1.0)  # gpt-oss's limit, the factor within its sigmoid, and what it adds to up


class Activation(NamedTuple):
    """The keywords of `gemm` and `moe`."""

    epilogue: str
    gate_limit: float | None = None
    up_limit: float | None = None


def activation_of(moe: Any) -> Activation:
    """`moe` is a FusedMoEConfig."""
    name = moe.activation.value
    constants = limit, alpha, beta = moe.swiglu_limit, moe.swiglu_alpha, moe.swiglu_beta
    is_plain = alpha in (None, 1.0) and beta in (None, 0.0)
    if name == "silu" and is_plain:
        return Activation("swiglu") if limit is None else Activation("swiglu-clamped", limit, limit)
    if name == "swigluoai" and all(given in (None, usual) for given, usual in zip(constants, _OSS, strict=True)):
        return Activation("swiglu-oss")
    if name == "swigluoai_uninterleave" and constants == _OSS:
        return Activation("swiglu-oss-halves")
    if name == "gelu_tanh" and is_plain and limit is None:
        return Activation("geglu")
    if name == "relu2_no_mul":
        return Activation("relu2")
    if name == "situ":
        limits = moe.activation_situ_beta, moe.activation_situ_linear_beta
        if all(each is not None and each > 0 for each in limits):
            return Activation("situ", *limits)
        raise Unsupported("their activation, situ, lacks one of its two limits")
    given = f" with limit {limit}, alpha {alpha} and beta {beta}" if constants != (None, None, None) else ""
    raise Unsupported(f"tilejit has no epilogue for their activation, {name}{given}")
