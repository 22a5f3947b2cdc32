"""This module does the work of `check` for a policy that takes traffic."""

from collections.abc import Iterator
from contextlib import aclosing

from monitor.config.endpoint import Generation, LiveSpec
from monitor.domain.messages import Failure, Prompt
from monitor.domain.times import duration
from monitor.endpoints.factory import open_endpoint
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.scoring import load_scorers
from monitor.rounds.sources import source_of
from monitor.workflows.check import power
from monitor.workflows.check.preflight import SideProbe

_SIZES = (1000, 10_000)
_OPENLLMETRY = "opentelemetry.instrumentation.openai.v"
_GREETING = Prompt.of("Say hello.")


def notes(loaded: LoadedPolicy) -> Iterator[str]:
    policy, source = loaded.policy, source_of(loaded)
    route = f"/api/v1/policies/{policy.name}/traffic"
    yield f"Post rows to {route}. The queue takes {policy.queue_limit:,}."
    if policy.traffic.otlp:
        yield "Send OpenTelemetry's spans to /v1/traces."
        libraries = policy.traffic.otlp.where.get("scope_name", [_OPENLLMETRY])
        if any(library.startswith(_OPENLLMETRY) for library in libraries):
            yield (
                "OpenLLMetry sends no span for a Responses call that ends incomplete, unless it is "
                "streamed. That hides truncated and filtered replies, so trace the Responses API "
                "with OpenInference."
            )
    if policy.lag:
        fix = "To begin at once, `send` a log of that time."
        yield f"Testing begins {duration(policy.lag)} after the first row. {fix}"
    if policy.mode == "shadow":
        yield "Shadowing sends your users' requests to the candidate."
    pairs = int(source.daily_pairs())
    calls = f", for {pairs * source.paid_calls:,} calls" * bool(source.paid_calls)
    yield f"A day takes {pairs:,} pairs at the most{calls}."
    for behavior in policy.behaviors if policy.method == "default" else ():
        if not loaded.scorers[behavior.name].per_round:
            alpha = policy.alpha / len(policy.behaviors) / (2 if behavior.by else 1)
            shifts = ((n, power.detectable(n, behavior.tolerance.epsilon, alpha)) for n in _SIZES)
            if reach := [
                f"{shift * behavior.width:.2g} in {n:,} pairs" for n, shift in shifts if shift
            ]:
                yield f"{behavior.name} finds any shift from about {', and from '.join(reach)}."


async def probe(loaded: LoadedPolicy) -> dict[str, SideProbe]:
    """Check only that each endpoint answers, since there are no prompts to go by."""
    with loaded.document.at("behaviors"):
        await load_scorers(loaded.scorers)
    probes: dict[str, SideProbe] = {}
    for side, spec in loaded.live.items():
        probes[side] = await _greet(spec, loaded.generation(side))
    for name, scorer in loaded.scorers.items():
        if judge := scorer.helper():
            probes[f"judge of {name}"] = await _greet(judge, Generation())
    return probes


async def _greet(spec: LiveSpec, generation: Generation) -> SideProbe:
    async with aclosing(open_endpoint(spec, generation)) as endpoint:
        await endpoint.prepare()
        await endpoint.turn()
        reply = await endpoint.ask(_GREETING)
    if isinstance(reply, Failure):
        return SideProbe(error=f"{reply.reason}: {reply.detail}")
    return SideProbe(model=reply.model, latency_seconds=reply.latency or 0.0)
