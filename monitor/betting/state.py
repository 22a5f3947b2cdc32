"""This module saves a test's state as named arrays. It avoids pickle, which can run code."""

import sys
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ZSTD = b"\x28\xb5\x2f\xfd"

Array = NDArray[Any]
State = dict[str, Array]


def nest(prefix: str, state: Mapping[str, Array]) -> State:
    return {f"{prefix}/{key}": value for key, value in state.items()}


def part(prefix: str, state: Mapping[str, Array]) -> State:
    """Return the arrays that `nest` put under this prefix."""
    start = f"{prefix}/"
    return {key[len(start) :]: value for key, value in state.items() if key.startswith(start)}


def to_bytes(state: Mapping[str, Array]) -> bytes:
    arrays = {key: np.asarray(value, order="C") for key, value in state.items()}
    return zstd.compress(safetensors.numpy.save(arrays), 1)


def from_bytes(data: bytes) -> State:
    """Read a state back. Storage format 0001 is compressed with zlib."""
    loaded = safetensors.numpy.load((zstd if data[:4] == _ZSTD else zlib).decompress(data))
    return {key: value.copy() for key, value in loaded.items()}
