"""Turns the plugin on."""

import functools
import os

from .. import Error, __version__
from . import _release, _settings


@functools.cache  # once in a process
def install() -> None:
    _settings.precision()  # a bad value fails now, and not after the model has been downloaded
    try:
        from . import _hooks
    except (ImportError, AttributeError) as cause:
        raise Error(_release.import_failure(cause)) from cause
    from . import _configs, _startup

    if warning := _release.warning():
        _hooks.logger.warning(warning)
    _configs.register_all()
    _hooks.after_loading(_startup.finish)
    # A graph that was compiled with other settings, another tilejit or none at all must not be found again.
    _hooks.add_to_compile_key("TILEJIT_VLLM", lambda: f"{os.environ.get('TILEJIT_VLLM')} {__version__}")
    _hooks.add_to_compile_key("TILEJIT_PRECISION", _settings.precision)
