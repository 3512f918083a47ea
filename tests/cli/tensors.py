"""Safetensors files for tests, with the standard library alone."""

import json
import math
import struct
from typing import NamedTuple

STRUCT_CODES = {"F16": "e", "F32": "f", "F64": "d", "I32": "i", "I64": "q"}


class Tensor(NamedTuple):
    dtype: str
    shape: list
    data: bytes

    def values(self):
        """Numbers, or for a one-byte type the bytes."""
        if self.dtype == "BF16":
            return [struct.unpack("<f", b"\0\0" + self.data[i : i + 2])[0] for i in range(0, len(self.data), 2)]
        return [value for (value,) in struct.iter_unpack("<" + STRUCT_CODES.get(self.dtype, "B"), self.data)]


def tensor(dtype, shape, values):
    return Tensor(dtype, shape, struct.pack(f"<{len(values)}{STRUCT_CODES.get(dtype, 'B')}", *values))


def zeros(dtype, *shape, size=1):
    return Tensor(dtype, list(shape), bytes(math.prod(shape) * size))


def turned(stack):
    """Each matrix of a stack transposed. Other tensors stay as they are."""
    if len(stack.shape) < 3:
        return stack
    (count, n, k), values = stack.shape, stack.values()
    order = [values[(each * n + row) * k + column] for each in range(count) for column in range(k) for row in range(n)]
    return tensor(stack.dtype, [count, k, n], order)


# Rows of 1 and of 2, times rows of 1 with scales of 1 and of 2.
A = tensor("F16", [2, 32], [1] * 32 + [2] * 32)
B = tensor("U8", [2, 16], [0x22] * 32)
B_SCALE = tensor("F8_E8M0", [2, 1], [127, 128])
PRODUCT = [32, 64, 64, 128]


def load(path):
    """The metadata and the tensors."""
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header, data = json.loads(contents[8:start]), contents[start:]
    metadata = header.pop("__metadata__", {})
    return metadata, {
        name: Tensor(entry["dtype"], entry["shape"], data[slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


def pack(header, data=b"", misalign=0):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + misalign)
    return len(text).to_bytes(8, "little") + text + data


def save(path, tensors, misalign=0):
    header, data = {}, b""
    for name, (dtype, shape, contents) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(contents)]}
        data += contents
    path.write_bytes(pack(header, data, misalign))
    return path
