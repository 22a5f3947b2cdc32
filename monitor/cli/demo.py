import sys
from typing import Annotated

import typer

from monitor.cli.common import FAILED, Json, emit, err, out


def demo(
    model: Annotated[
        str, typer.Option(help="The model that both sides start with.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    swap: Annotated[
        str, typer.Option(help="The model that replaces the candidate.")
    ] = "distilbert/distilgpt2",
    keep: Annotated[
        bool | None,
        typer.Option(
            "--keep/--no-keep", help="Serve the page until Ctrl-C. Default: on a terminal."
        ),
    ] = None,
    as_json: Json = False,
    traffic: Annotated[
        bool, typer.Option("--traffic", help="Test the live traffic of an application's canary.")
    ] = False,
) -> None:
    """Watch the daemon catch a model swap, on small local models."""
    import asyncio

    from monitor.cli.demo_story import tell
    from monitor.daemon.logs import configure_logs

    configure_logs("text", "error")
    if keep is None:
        keep = not as_json and out.is_terminal and sys.stdin.isatty()
    result = asyncio.run(tell(model, swap, err if as_json else out, keep=keep, traffic=traffic))
    if as_json:
        emit(result)
    raise typer.Exit(0 if result["shifted"] else FAILED)
