"""What `check` has to say about a policy that takes traffic."""

from collections.abc import Iterator
from contextlib import aclosing

from monitor.config.endpoint import Generation, LiveSpec
from monitor.domain.messages import Failure, Prompt
from monitor.endpoints.factory import open_endpoint
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.scoring import load_scorers
from monitor.rounds.sources import source_of
from monitor.workflows.check import power
from monitor.workflows.check.preflight import SideProbe

_SIZES = (1000, 10_000)
_GREETING = Prompt.of("Say hello.")


def notes(loaded: LoadedPolicy) -> Iterator[str]:
    policy, source = loaded.policy, source_of(loaded)
    route = f"/api/v1/policies/{policy.name}/traffic"
    yield f"Post rows to {route}. The queue takes {policy.queue_limit:,}."
    if policy.traffic.otlp:
        yield "Send OpenTelemetry's spans to /v1/traces."
    if policy.mode == "shadow":
        yield "Shadowing sends your users' requests to the candidate."
    pairs = int(source.daily_pairs())
    calls = f", for {pairs * source.paid_calls:,} calls" * bool(source.paid_calls)
    yield f"A day takes {pairs:,} pairs at the most{calls}."
    for own in policy.behaviors if policy.method == "default" else ():
        if not loaded.scorers[own.name].per_round:
            alpha = policy.alpha / len(policy.behaviors) / (2 if own.by else 1)
            found = ((n, power.detectable(n, own.epsilon, alpha)) for n in _SIZES)
            if reach := [f"{shift:.2g} in {n:,} pairs" for n, shift in found if shift]:
                yield f"{own.name} finds any shift from about {', and from '.join(reach)}."


async def probe(loaded: LoadedPolicy) -> dict[str, SideProbe]:
    """There are no prompts to go by, so this only sees that each endpoint answers."""
    with loaded.document.at("behaviors"):
        await load_scorers(loaded.scorers)
    found: dict[str, SideProbe] = {}
    for side, spec in loaded.live.items():
        found[side] = await _greet(spec, loaded.generation(side))
    for name, scorer in loaded.scorers.items():
        if judge := scorer.helper():
            found[f"judge of {name}"] = await _greet(judge, Generation())
    return found


async def _greet(spec: LiveSpec, generation: Generation) -> SideProbe:
    async with aclosing(open_endpoint(spec, generation)) as endpoint:
        await endpoint.prepare()
        await endpoint.turn()
        said = await endpoint.ask(_GREETING)
    if isinstance(said, Failure):
        return SideProbe(error=f"{said.reason}: {said.detail}")
    return SideProbe(model=said.model, latency_seconds=said.latency or 0.0)
