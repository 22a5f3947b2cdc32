import math
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from monitor.cli.options import DEFAULT_LISTEN, DEFAULT_STATE, Listen, Once, State, check_output
from monitor.cli.printing import dollars as in_dollars
from monitor.cli.printing import duration, err, progress, say
from monitor.cli.run import check_fleet_alpha
from monitor.domain.errors import InputError

if TYPE_CHECKING:
    from monitor.domain.status import PolicyStatus
    from monitor.policy.loaded import LoadedPolicy

Api = Literal["openai", "responses", "anthropic", "gemini", "azure"]
_MOST_DAYS = 100
_SHIFTS = {
    "unusual": {
        0.8: "another model",
        0.25: "a quarter of its replies changing",
        0.1: "a tenth changing",
    },
    "text": {0.3: "the same replies at clearly other frequencies"},
}


def watch(
    context: typer.Context,
    model: Annotated[str, Argument(metavar="MODEL", help="Its name, such as gpt-4.1.")],
    dollars: Annotated[
        float | None, Option(help="The most to spend in a month. Default: 1.")
    ] = None,
    calls: Annotated[
        int | None,
        Option(min=10, max=10**7, help="Calls a day, in place of --dollars. Without a price: 200."),
    ] = None,
    alert: Annotated[
        list[str] | None,
        Option(metavar="URL", help="A Slack or other webhook, or a variable that has one."),
    ] = None,
    api: Annotated[Api | None, Option(help="Default: the vendor's, or openai.")] = None,
    url: Annotated[
        str | None, Option("--url", metavar="URL", help="Default: the vendor's.")
    ] = None,
    key_env: Annotated[
        str | None, Option(metavar="NAME", help="The variable that has the API key.")
    ] = None,
    prompts: Annotated[
        Path | None, Option(metavar="FILE", help="Try these, and not the built-in ones.")
    ] = None,
    out: Annotated[
        Path, Option(metavar="FILE", help="The policy to write, or to go on with.")
    ] = Path("policy.yaml"),
    state: State = DEFAULT_STATE,
    listen: Listen = DEFAULT_LISTEN,
    once: Once = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask before setting up.")] = False,
) -> None:
    """Learn how a model answers, write a policy for it, and run that."""
    from monitor.daemon.http import server
    from monitor.store import views
    from monitor.store.database import Database
    from monitor.workflows.watch import setup, vendors

    if dollars is not None and not (0 < dollars < math.inf):
        raise InputError("--dollars must be above 0, like 1")
    if dollars and calls:
        raise InputError("--calls takes the place of --dollars; give one of them")
    check_output(out)
    given = {"model": model, "api": api, "url": url, "api_key_env": key_env}
    endpoint = given if (exists := out.exists()) else vendors.endpoint_of(model, api, url, key_env)
    # Going through its parser lets `run` read its other options from the environment.
    root, flags = context.find_root(), ["--state", state, "--listen", listen, *["--once"] * once]
    command = root.command.get_command(root, "run")  # type: ignore[attr-defined]
    running = command.make_context("run", [*flags, "--", str(out)], root)
    routes, fleet_alpha = list(map(vendors.route_of, alert or ())), running.params["fleet_alpha"]
    check_fleet_alpha(fleet_alpha)
    wish = setup.Wish(endpoint, routes, prompts, dollars, calls, out, fleet_alpha=fleet_alpha)
    if not once:  # An address that is taken should show before anything is paid for.
        server.listen(listen).close()
    with closing(Database(state)) as database, database.without_daemon():
        loaded = (setup.resume if exists else setup.set_up)(wish, database, _Terminal(yes))
        with database.read() as connection:
            status = views.status(connection, loaded.name)
    if not (exists and once):
        _say_reach(loaded, status)
    with running:
        command.invoke(running)


class _Terminal:
    def __init__(self, agreed: bool) -> None:
        self._asks = not agreed and sys.stdin.isatty()

    def say(self, text: str) -> None:
        say(text)

    def agree(self, calls: int, dollars: float | None) -> None:
        cost = f"which cost about {in_dollars(dollars)}" if dollars else "whose price is not known"
        say(f"Setting up takes up to {calls:,} short calls, {cost}.")
        if self._asks and not typer.confirm("Go on?", default=True):
            raise InputError("nothing was set up, since you declined")

    @contextmanager
    def progress(self, total: int) -> Iterator[Callable[[int], None]]:
        """Show a bar on a terminal, and elsewhere a line for every 500 calls."""
        done = 0

        def count(calls: int) -> None:
            nonlocal done
            advance(calls)
            if (done + calls) // 500 > done // 500 and not err.is_terminal:
                say(f"{done + calls:,} of up to {total:,} calls", console=err)
            done += calls

        with progress("calls", total) as advance:
            yield count


def _say_reach(loaded: "LoadedPolicy", status: "PolicyStatus") -> None:
    from monitor.rounds.sources import source_of
    from monitor.workflows.check.power import reach_now

    if (budget := loaded.policy.budget) and budget.dollars and status.dollars_per_call:
        calls = min(int(budget.dollars / status.dollars_per_call), budget.calls or sys.maxsize)
        budget = budget.model_copy(update={"calls": calls, "dollars": None})
        loaded = replace(loaded, policy=loaded.policy.model_copy(update={"budget": budget}))
    daily = source_of(loaded).daily_pairs()
    price = daily * status.dollars_per_call * 30
    cost = f", for about {in_dollars(price)} a month" if price else ""
    say(f"It makes {daily:,.0f} calls a day{cost}, and should catch:")
    for behavior in status.epoch.behaviors:
        for shift, words in _SHIFTS.get(behavior.scorer, {}).items():
            reach = reach_now(loaded, behavior, shift)
            if reach and reach.hours and (reach.history_days or 0) < _MOST_DAYS:
                older = f", once it has run for {reach.history_days} days" * bool(
                    reach.history_days
                )
                say(f"  {words}: in about {reach.calls:,} calls, or {duration(reach.hours)}{older}")
    say("  another name for the model in its replies: in two rounds")
    alpha = f"{100 * loaded.policy.alpha:g}%"
    say(f"The chance that it ever reports a shift that is not there is at most {alpha}.")
    if not loaded.policy.alerts:
        say(
            f"Alerts go nowhere yet; add a route under `alerts` in {loaded.document.path}.",
            "yellow",
        )
