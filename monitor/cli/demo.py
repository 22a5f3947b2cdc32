import sys
from typing import Annotated

import typer
from typer import Option

from monitor.cli.options import Json
from monitor.cli.printing import FAILED, emit, err, out


def demo(
    model: Annotated[
        str, Option(help="The model that is served at first.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    swap: Annotated[str, Option(help="The model that replaces it.")] = "distilbert/distilgpt2",
    keep: Annotated[
        bool | None,
        Option("--keep/--no-keep", help="Serve the page until Ctrl-C. Default: on a terminal."),
    ] = None,
    as_json: Json = False,
    traffic: Annotated[
        bool, Option("--traffic", help="Test the live traffic of an application's canary.")
    ] = False,
) -> None:
    """Watch the daemon catch a model swap, on small local models."""
    import asyncio

    from monitor.cli.demo_run import run_demo
    from monitor.daemon.logs import configure_logs

    configure_logs("text", "error")
    if keep is None:
        keep = not as_json and out.is_terminal and sys.stdin.isatty()
    console = err if as_json else out
    result = asyncio.run(run_demo(model, swap, console, keep=keep, traffic=traffic))
    if as_json:
        emit(result)
    raise typer.Exit(0 if result["shifted"] else FAILED)
