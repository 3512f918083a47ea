"""The entry points through which the tests reach each of vLLM's processes."""

import gc


def cpu_platform():
    return "cpu_platform.Platform"


def start_quickly():
    """Each of these would take several times as long as all the rest of a small engine's life."""
    from vllm.model_executor.models import registry

    registry._run_in_subprocess = lambda inspect: inspect()  # a new Python, to import an architecture
    gc.collect = lambda *_: 0  # ten full collections, to free a GPU's memory early
