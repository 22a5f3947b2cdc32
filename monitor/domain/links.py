from typing import NamedTuple


class Links(NamedTuple):
    """Neither address ends in a slash."""

    pages: str = ""
    grafana: str | None = None

    def dashboard(self, policy: str | None = None) -> str | None:
        board = f"policy?var-policy={policy}" if policy else "fleet"
        return self.grafana and f"{self.grafana}/d/shiftwatch-{board}"
