"""Finds a checkpoint's folder: on disk, or in the Hugging Face hub's cache after downloading what loading reads."""

import contextlib
import glob
import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from ._checkpoint import INDEX, SINGLE, listed_shards
from ._schemes import SCHEME_FILES

# from_pretrained's options that are huggingface_hub's.
HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "force_download")


def is_hub_id(name: str | os.PathLike[str]) -> bool:
    """A folder that exists comes first, as in transformers."""
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    if not isinstance(name, str) or Path(name).exists():
        return False
    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return True


def _download_weights(name: str, snapshot: Path, subfolder: str, options: Mapping[str, Any]) -> None:
    """File by file, since a cached file of a known commit needs no network. A snapshot is named after its commit."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def fetch(file: str) -> None:
        hf_hub_download(name, file, **{**options, "subfolder": subfolder, "revision": snapshot.name})

    shards = listed_shards(snapshot / subfolder)
    if SINGLE not in shards:
        with contextlib.suppress(EntryNotFoundError):
            fetch(SINGLE)
            return
    for shard in sorted(shards):
        fetch(shard)


def download(name: str, subfolder: str, with_code: bool, options: Mapping[str, Any]) -> Path:
    """Many repositories also hold their weights in other forms, so the settings and the index come first."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import RepositoryNotFoundError

    settings = ("config.json", "generation_config.json", *SCHEME_FILES, INDEX)
    patterns = [glob.escape(str(PurePosixPath(subfolder, file))) for file in settings] + ["*.py"] * with_code
    try:
        snapshot = Path(snapshot_download(name, allow_patterns=patterns, **options))
    except (FileNotFoundError, RepositoryNotFoundError) as error:
        raise FileNotFoundError(f"folder: {name} is no folder, and the hub does not give it. {error}") from error
    if (snapshot / subfolder / "config.json").is_file():
        _download_weights(name, snapshot, subfolder, options)
    return snapshot / subfolder
