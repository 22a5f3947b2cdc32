"""This module picks the device on which torch runs."""

import torch

from monitor.domain.errors import InputError


def pick_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"device must be auto, cpu or cuda, not {name!r}")
    use_gpu = name != "cpu" and torch.cuda.is_available()
    if name == "cuda" and not use_gpu:
        raise InputError("device is cuda, but torch finds no GPU here; use auto or cpu")
    return torch.device("cuda" if use_gpu else "cpu")
