"""The plugin's setting."""

import os

from .._library import PRECISIONS, enum


def precision() -> str:
    value = os.environ.get("TILEJIT_PRECISION") or "full"
    enum("TILEJIT_PRECISION", value, PRECISIONS)
    return value
