"""A comparison, as programs get it."""

from monitor.workflows.compare import markdown, page, wording
from monitor.workflows.compare.findings import ComparisonFindings


class Comparison(ComparisonFindings):
    """It is true only if it `passed`, so `assert` holds for nothing else."""

    def to_markdown(self) -> str:
        return markdown.comment(self)

    def to_html(self) -> str:
        return page.page(self)

    _repr_markdown_ = __str__ = to_markdown

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        figures = f"{wording.signed(self.difference)} ({wording.span(self.interval)})"
        return f"<compare: {self.verdict}; {figures} over {self.items:,} items>"
