"""A source knows where one kind of pair comes from. The stages of a round call its methods, and
never ask which kind it is."""

from monitor.endpoints.factory import ENDPOINTS
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.sources.base import Source
from monitor.rounds.sources.history import HistorySource
from monitor.rounds.sources.lagged import LaggedSource
from monitor.rounds.sources.live import LiveSource
from monitor.rounds.sources.past import PastSource
from monitor.rounds.sources.recorded import RecordedSource
from monitor.rounds.sources.traffic import TrafficSource

SOURCES: dict[str, type[Source]] = {
    **dict.fromkeys(ENDPOINTS, LiveSource),
    "history": HistorySource,
    "past": PastSource,
    "recorded": RecordedSource,
    "traffic": TrafficSource,
}
"""The reference's `api` chooses the source."""


def source_of(loaded: LoadedPolicy) -> Source:
    return (LaggedSource if loaded.policy.lag else SOURCES[loaded.policy.reference.api])(loaded)
