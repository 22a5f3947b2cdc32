"""shiftwatch detects behavioral shifts in language models, with a bound on false alarms."""

import importlib
from typing import TYPE_CHECKING, Any

from monitor.domain.errors import InputError, ShiftwatchError, WorkError
from monitor.domain.evidence import Evidence
from monitor.domain.messages import Prompt, Reply, ToolCall

if TYPE_CHECKING:
    from monitor.betting.shift_test import ShiftTest
    from monitor.scorers.base import Scorer
    from monitor.sending.sender import Sender
    from monitor.workflows.compare.api import compare
    from monitor.workflows.compare.result import Comparison
    from monitor.workflows.compare.several import Comparisons
    from monitor.workflows.gate.api import gate, gate_async
    from monitor.workflows.gate.candidates import CandidateVerdicts
    from monitor.workflows.gate.verdict import GateVerdict

__all__ = [
    "CandidateVerdicts",
    "Comparison",
    "Comparisons",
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

# These names pull in torch and numpy, which `shiftwatch --help` must not wait for.
_LAZY = {
    "Comparison": "monitor.workflows.compare.result",
    "CandidateVerdicts": "monitor.workflows.gate.candidates",
    "Comparisons": "monitor.workflows.compare.several",
    "GateVerdict": "monitor.workflows.gate.verdict",
    "Scorer": "monitor.scorers.base",
    "Sender": "monitor.sending.sender",
    "ShiftTest": "monitor.betting.shift_test",
    "compare": "monitor.workflows.compare.api",
    "gate": "monitor.workflows.gate.api",
    "gate_async": "monitor.workflows.gate.api",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
