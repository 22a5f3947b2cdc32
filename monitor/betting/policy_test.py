"""Several behaviors tested together, sharing one alpha."""

from collections.abc import Mapping

from monitor.betting.behavior import BehaviorTest
from monitor.betting.device import pick_device
from monitor.betting.means import MeanTest
from monitor.betting.paper import PaperTest
from monitor.betting.state import Array, State, from_bytes, nest, part, to_bytes
from monitor.betting.stream import Settings, StreamTest
from monitor.domain.errors import InputError
from monitor.domain.evidence import Evidence, Method, Tolerance

_METHODS: dict[Method, type[StreamTest]] = {"default": BehaviorTest, "paper": PaperTest}


class PolicyTest:
    """Each of K behaviors fires at wealth K / alpha, with its own head of the network.

    By the union bound, the chance of ever naming a behavior that is within its tolerance is at
    most alpha, however the behaviors depend on each other.
    """

    def __init__(
        self,
        tolerances: Mapping[str, Tolerance],
        alpha: float,
        seed: int,
        method: Method = "default",
        device: str = "auto",
    ) -> None:
        if not 0 < alpha < 1:
            raise InputError(f"alpha must be above 0 and below 1, such as 0.01, not {alpha}")
        if seed < 0:
            raise InputError(f"seed must be 0 or more, not {seed}")
        if method not in _METHODS:
            raise InputError(f"method must be default or paper, not {method!r}")
        if method == "paper" and any(t.direction != "any" for t in tolerances.values()):
            raise InputError("the paper's method has no direction; use any, or the default method")
        target = pick_device(device)
        self.behaviors = {
            name: (MeanTest if tolerance.means else _METHODS[method])(
                Settings(tolerance, alpha, len(tolerances), seed, target)
            )
            for name, tolerance in tolerances.items()
        }

    @property
    def evidence(self) -> dict[str, Evidence]:
        return {name: test.evidence for name, test in self.behaviors.items()}

    def update(self, scores: Mapping[str, tuple[Array, Array]]) -> dict[str, Evidence]:
        """Bet on (reference, candidate) scores per behavior. NaN marks a lost reply."""
        for name, (x, y) in scores.items():
            self.behaviors[name].update(x, y)
        return self.evidence

    def save(self) -> bytes:
        state: State = {}
        for name, test in self.behaviors.items():
            state |= nest(name, test.state())
        return to_bytes(state)

    def load(self, data: bytes) -> None:
        """Go on from what `save` returned for a test with the same settings."""
        state = from_bytes(data)
        for name, test in self.behaviors.items():
            if own := part(name, state):
                test.restore(own)
