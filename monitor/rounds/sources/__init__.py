"""Where pairs come from. No other code asks which kind of reference a policy has."""

from monitor.endpoints.factory import ENDPOINTS
from monitor.policy.loaded import Experiment
from monitor.rounds.sources.base import Source
from monitor.rounds.sources.history import History
from monitor.rounds.sources.live import Live
from monitor.rounds.sources.past import Past
from monitor.rounds.sources.posted import PostedTraffic
from monitor.rounds.sources.recorded import Recorded

SOURCES: dict[str, type[Source]] = {
    **dict.fromkeys(ENDPOINTS, Live),
    "history": History,
    "past": Past,
    "recorded": Recorded,
    "traffic": PostedTraffic,
}
"""By the reference's `api`."""


def source_of(experiment: Experiment) -> Source:
    return SOURCES[experiment.policy.reference.api](experiment)
