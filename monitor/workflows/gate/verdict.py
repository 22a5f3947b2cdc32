from monitor.workflows.gate import wording
from monitor.workflows.gate.findings import GateFindings


class GateVerdict(GateFindings):
    """`gate` returns a `GateVerdict`, which is true only if it `passed`. So a test can be just
    `assert gate("policy.yaml")`, and `print(verdict)` shows the verdict as Markdown."""

    def to_markdown(self) -> str:
        return wording.markdown(self)

    _repr_markdown_ = __str__ = to_markdown

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<gate {self.policy}: {self.verdict} after {self.pairs:,} pairs; {self.reason}>"
