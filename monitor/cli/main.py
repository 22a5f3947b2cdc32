"""This module puts the `shiftwatch` command together, and turns errors into exit statuses."""

import os
import sys
import traceback
from collections import Counter
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand, TyperOption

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
    init,
    notify,
    record,
    replay,
    report,
    run,
    score,
    send,
    slices,
    state,
    stdout,
    watch,
)
from monitor.cli.printing import FAILED, err, out, say
from monitor.domain.errors import InputError, ShiftwatchError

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

_SPENDING_LIMITS = ("--max-pairs", "--budget", "--samples", "--genes")
"""These flags may be given twice, and the later value wins. So a script can set how much to spend,
and its caller can override that."""
_WHOLE_PROCESS = "the process ends with the command"


class _Command(TyperCommand):
    """A `_Command` refuses a second value for an option that takes one, where Typer would silently
    discard the first. It also keeps standard output for its results."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            single = isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
            if single and count > 1 and option.opts[0] not in _SPENDING_LIMITS:
                raise InputError(
                    f"{option.opts[0]} is given more than once, but takes one value; keep one, or "
                    "run the command once for each"
                )
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        if "as_json" not in ctx.params:  # The daemon has no results, and logs to standard error.
            return super().invoke(ctx)
        with stdout.reserved(ctx.params, give_back=ctx.obj != _WHOLE_PROCESS):
            out.file = sys.stderr if ctx.params["as_json"] else stdout.results()
            try:
                return super().invoke(ctx)
            finally:
                out.file = None  # type: ignore[assignment]


def _version(wanted: bool) -> None:
    if wanted:
        print(f"shiftwatch {version('shiftwatch')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Watch a language model for behavioral shifts, with a bound on false alarms."""


for command in (
    demo.demo,
    watch.watch,
    init.init,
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
    app.command(cls=_Command)(command)


def main(arguments: list[str] | None = None) -> None:
    # The networks are tiny: idle BLAS threads would spin for longer than the work takes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(arguments, prog_name="shiftwatch", obj=_WHOLE_PROCESS if arguments is None else None)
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
