"""shiftwatch: detect behavioral shifts in language models, with a bound on false alarms."""

import importlib
from typing import TYPE_CHECKING, Any

from monitor.domain.errors import InputError, ShiftwatchError, WorkError
from monitor.domain.evidence import Evidence
from monitor.domain.probes import Prompt, Reply, ToolCall

if TYPE_CHECKING:
    from monitor.betting.shift_test import ShiftTest
    from monitor.gating.api import gate, gate_async
    from monitor.gating.verdict import GateVerdict
    from monitor.runs.api import compare
    from monitor.runs.result import Comparison
    from monitor.scorers.base import Scorer
    from monitor.sending.sender import Sender

__all__ = [
    "Comparison",
    "Evidence",
    "GateVerdict",
    "InputError",
    "Prompt",
    "Reply",
    "Scorer",
    "Sender",
    "ShiftTest",
    "ShiftwatchError",
    "ToolCall",
    "WorkError",
    "compare",
    "gate",
    "gate_async",
]

# These pull in torch and numpy, which `shiftwatch --help` must not wait for.
_LAZY = {
    "Comparison": "monitor.runs.result",
    "GateVerdict": "monitor.gating.verdict",
    "Scorer": "monitor.scorers.base",
    "Sender": "monitor.sending.sender",
    "ShiftTest": "monitor.betting.shift_test",
    "compare": "monitor.runs.api",
    "gate": "monitor.gating.api",
    "gate_async": "monitor.gating.api",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
