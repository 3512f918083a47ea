"""The vLLM plugin. vLLM imports this wherever tilejit is installed, so nothing else is imported until it is on.

_configs offers each quantized layer to _choice, which gives it a method of _linear or _experts, or leaves it to vLLM.
vLLM creates, shards and loads the tensors either way. _weights then prepares them, and _startup makes the plans.
"""

import os
import warnings


def register() -> None:
    """The entry point in `vllm.general_plugins`, which each of vLLM's processes calls."""
    switch = os.environ.get("TILEJIT_VLLM", "")
    if switch == "1":
        from . import _plugin

        _plugin.install()
    elif switch not in ("", "0"):
        warnings.warn(f"TILEJIT_VLLM: it is {switch!r}, and only 1 turns the plugin on", stacklevel=2)
