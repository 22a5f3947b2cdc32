"""The `shiftwatch` command."""

import os
import sys
import traceback
from contextlib import nullcontext
from importlib.metadata import version
from typing import Annotated

import typer

from monitor.cli import (
    calibrate,
    check,
    compare,
    data,
    demo,
    diff,
    explain,
    gate,
    identify,
    notify,
    policies,
    record,
    replay,
    report,
    run,
    score,
    send,
    slices,
    state,
)
from monitor.cli.common import FAILED, err, only_json, say
from monitor.domain.errors import ShiftwatchError

app = typer.Typer(
    name="shiftwatch",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 fine, 1 shift found, 2 bad usage or input, 3 undecided, "
    "4 the work could not be done.",
)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"shiftwatch {version('shiftwatch')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Watch a language model for behavioral shifts, with a bound on false alarms."""


for command in (
    demo.demo,
    policies.init,
    check.check,
    run.run,
    send.send,
    state.status,
    state.incidents,
    state.ack,
    state.pause,
    score.score,
    replay.replay,
    calibrate.calibrate,
    record.record,
    gate.gate,
    compare.compare,
    identify.identify,
    explain.explain,
    slices.slices,
    diff.diff,
    report.report,
    data.export,
    data.backup,
    data.migrate,
    notify.test_alert,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    # The networks are tiny: idle BLAS threads would spin for longer than the work takes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        given = set(sys.argv if arguments is None else arguments)
        with only_json() if "--json" in given and not given & {"-h", "--help"} else nullcontext():
            app(arguments, prog_name="shiftwatch")
    except ShiftwatchError as error:
        for line in str(error).splitlines():
            say(f"error: {line}", console=err)
        sys.exit(error.exit_status)
    except OSError as error:
        say(f"error: {error}", console=err)
        sys.exit(FAILED)
    except Exception:
        # Python's own status for a crash is 1, which here would mean "shift found".
        traceback.print_exc()
        sys.exit(FAILED)
