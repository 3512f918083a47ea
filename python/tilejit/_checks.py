"""Checks of single arguments, which read no tensor's values and so never wait for a GPU."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._formats import FLOATS
from ._library import LIMITED_EPILOGUES

_SMALLEST_SCALE, _LARGEST_SCALE = torch.finfo(torch.float32).smallest_normal, torch.finfo(torch.float32).max


def check_tensor(argument: str, value: object, dtypes: Sequence[torch.dtype]) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{argument}: expected a tensor, not {type(value).__name__}")
    if value.dtype not in dtypes:
        raise TypeError(f"{argument}: its type is {value.dtype}. Use {' or '.join(map(str, dtypes))}.")


def as_tensor(argument: str, value: Tensor | float | None, device: torch.device) -> Tensor | None:
    """A number is filled in on the device, since copying it there could not be captured in a graph."""
    if isinstance(value, (int, float)):
        return torch.full((), value, dtype=torch.float32, device=device)
    if value is not None:
        check_tensor(argument, value, (*FLOATS, torch.float64))
    return value


def _check_positive(argument: str, value: float) -> None:
    if not _SMALLEST_SCALE <= value <= _LARGEST_SCALE:
        raise ValueError(f"{argument}: it is {value}. It must be positive, finite, and in float32's normal range.")


def as_scale(argument: str, value: Tensor | float | None, device: torch.device) -> Tensor | None:
    """A global scale or a bound. Quantizers divide by it in float32."""
    if isinstance(value, (int, float)):
        _check_positive(argument, value)
    return as_tensor(argument, value, device)


def check_switch(argument: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{argument}: expected True or False, not {value!r}")


def switch_word(argument: str, value: bool) -> str:
    """As a string that an operator can take."""
    if value is False:
        return ""
    check_switch(argument, value)
    return "yes"


def check_optional_tensors(**arguments: object) -> None:
    for argument, value in arguments.items():
        if value is not None and not isinstance(value, Tensor):
            raise TypeError(f"{argument}: expected a tensor, not {type(value).__name__}")


def _limit_word(argument: str, epilogue: str | None, limit: float | None) -> str:
    if limit is None:
        return "0"
    if not isinstance(limit, (int, float)):
        raise TypeError(f"{argument}: expected a number, not {type(limit).__name__}")
    if epilogue not in LIMITED_EPILOGUES:
        raise ValueError(f"{argument}: it is only for the epilogues {' and '.join(LIMITED_EPILOGUES)}")
    _check_positive(argument, limit)
    return f"{limit}"


def limit_words(epilogue: str | None, gate_limit: float | None, up_limit: float | None) -> tuple[str, str]:
    """An epilogue's limits as strings that an operator can take, where 0 is the default."""
    return _limit_word("gate_limit", epilogue, gate_limit), _limit_word("up_limit", epilogue, up_limit)
