"""Where pairs come from. No other code asks which kind of reference a policy has."""

from monitor.audit.experiment import Experiment
from monitor.audit.sources.base import Source
from monitor.audit.sources.history import History
from monitor.audit.sources.live import Live
from monitor.audit.sources.past import Past
from monitor.audit.sources.posted import PostedTraffic
from monitor.audit.sources.recorded import Recorded
from monitor.endpoints.factory import ENDPOINTS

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
