"""The vLLM releases that the plugin is tested with, and what to say of the others."""

import importlib

TESTED = "0.35"  # with any patch level. pyproject.toml's extra and tests/vllm/requirements.txt name it too
_ADVICE = f"Install vLLM {TESTED}, as `pip install 'tilejit[vllm]'` does, or unset TILEJIT_VLLM."


def installed() -> str:
    return str(importlib.import_module("vllm").__version__)


def warning() -> str | None:
    if installed().split(".")[:2] == TESTED.split("."):
        return None
    return f"tilejit is tested with vLLM {TESTED}, and this is {installed()}. Check the model's output."


def import_failure(cause: Exception) -> str:
    try:
        fault = f"vLLM {installed()} lacks something that tilejit's plugin needs"
    except (ImportError, AttributeError):  # the second from a folder that is merely named vllm
        fault = "vLLM cannot be imported"
    return f"TILEJIT_VLLM: {fault} ({cause}). {_ADVICE}"
