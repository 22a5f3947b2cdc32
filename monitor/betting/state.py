"""The test's state as named arrays, and as bytes. Never pickle."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

Array = NDArray[Any]
State = dict[str, Array]


def nest(prefix: str, state: Mapping[str, Array]) -> State:
    return {f"{prefix}/{key}": value for key, value in state.items()}


def part(prefix: str, state: Mapping[str, Array]) -> State:
    """The inverse of `nest`."""
    start = f"{prefix}/"
    return {key[len(start) :]: value for key, value in state.items() if key.startswith(start)}


def to_bytes(state: Mapping[str, Array]) -> bytes:
    arrays = {key: np.asarray(value, order="C") for key, value in state.items()}
    return zlib.compress(safetensors.numpy.save(arrays), 1)


def from_bytes(data: bytes) -> State:
    loaded = safetensors.numpy.load(zlib.decompress(data))
    return {key: value.copy() for key, value in loaded.items()}
