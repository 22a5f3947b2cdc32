from typing import NamedTuple


class Links(NamedTuple):
    """`Links` has the addresses of the daemon's pages and of Grafana, without a final slash."""

    pages: str = ""
    grafana: str | None = None

    def dashboard(self, policy: str | None = None) -> str | None:
        board = f"policy?var-policy={policy}" if policy else "fleet"
        return self.grafana and f"{self.grafana}/d/shiftwatch-{board}"
