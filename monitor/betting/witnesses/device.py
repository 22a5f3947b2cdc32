"""This module picks the device on which torch runs."""

import torch

from monitor.domain.errors import InputError


def pick_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"device must be auto, cpu or cuda, not {name!r}")
    if name == "cpu":
        return torch.device("cpu")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("device is cuda, but torch finds no GPU here; use auto or cpu")
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
