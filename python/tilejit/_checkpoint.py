"""A folder of safetensors files as one mapping, which reads a tensor when it is asked for."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor


def _open(path: Path) -> Any:
    with path.open("rb") as file:
        if file.read(40).startswith(b"version https://git-lfs"):
            raise ValueError(f"{path}: this is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    try:
        return safe_open(path, "pt")
    except SafetensorError as error:
        raise ValueError(f"{path}: it is cut off or not a safetensors file ({error}). Download it again.") from None


def _shards(folder: Path) -> list[Path]:
    """As in transformers, other files do not count: a folder may hold a second copy of the weights."""
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists():
        return [single]
    if not index.exists():
        raise FileNotFoundError(f"{folder}: it has neither {single.name} nor {index.name}")
    try:
        return [folder / name for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{index}: it is not JSON with a weight_map ({error})") from None


class Checkpoint(Mapping[str, Tensor]):
    def __init__(self, folder: Path) -> None:
        files = [_open(path) for path in _shards(folder)]
        self._places = {key: (file, key) for file in files for key in file.keys()}  # noqa: SIM118

    def rename(self, new_name: Callable[[str], str]) -> None:
        self._places = {new_name(key): place for key, place in self._places.items()}

    def discard(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._places.pop(key, None)

    def __getitem__(self, key: str) -> Tensor:
        file, stored_key = self._places[key]
        tensor: Tensor = file.get_tensor(stored_key)
        return tensor

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
