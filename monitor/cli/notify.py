from typing import Annotated

import typer
from typer import Option

from monitor.cli.options import Json, PolicyPath
from monitor.cli.printing import FAILED, emit, say


def test_alert(
    policy: PolicyPath,
    resolve_after: Annotated[
        float, Option(min=0, metavar="SECONDS", help="Resolve it after this long.")
    ] = 0.0,
    as_json: Json = False,
) -> None:
    """Send a test alert to a policy's receivers, and resolve it."""
    import asyncio

    from monitor.policy.loaded import load_policy
    from monitor.workflows.notify import send_test_alerts

    errors = asyncio.run(send_test_alerts(load_policy(policy, any_candidate=True), resolve_after))
    if as_json:
        emit({route: {"delivered": not error, "error": error} for route, error in errors.items()})
    else:
        for route, error in errors.items():
            say(f"{route}: {error or 'delivered'}", "red" if error else None)
    raise typer.Exit(FAILED if any(errors.values()) else 0)
