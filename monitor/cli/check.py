from itertools import groupby
from typing import Annotated, Any

import typer
from typer import Option

from monitor.cli.options import DEFAULT_STATE, Json, Paths, State
from monitor.cli.printing import FAILED, dollars, duration, emit, out, say, show_scored, table
from monitor.domain.text import one_line

_LISTED_GROUPS = 24


def check(
    paths: Paths,
    probe: Annotated[
        bool, Option("--probe", help="Ask each endpoint, and show scores and daily costs.")
    ] = False,
    as_json: Json = False,
    state: State = DEFAULT_STATE,
    forecast: Annotated[
        bool, Option(help="With --probe, ask the reference enough to forecast a gate's cost.")
    ] = True,
    max_pairs: Annotated[
        int, Option(min=1, help="With --probe, warn if a gate needs more pairs than this.")
    ] = 2000,
) -> None:
    """Validate policies. Say what each can catch, and what evidence an edit would discard."""
    from monitor.policy.loaded import load_policies
    from monitor.workflows.check.run import check_file

    reports = []
    for _, policies in groupby(load_policies(paths), lambda loaded: loaded.document.path):
        reports += (of_file := check_file([*policies], probe, state, max_pairs * forecast))
        for number, report in enumerate(() if as_json else of_file):
            # What all candidates have in common is shown once.
            _show(report | ({"groups": {}, "power": {}, "notes": []} if number else {}))
        daily = [report["dollars_per_day"] for report in of_file]
        if not as_json and None not in daily and len(of_file) + len(of_file[0]["probe"]) > 2:
            say(f"  In all, about {dollars(sum(daily))} a day.")
        if not as_json and of_file[0]["gate"]:
            _show_gate(of_file[0]["gate"], sum(report["ok"] for report in of_file))
    ok = all(report["ok"] for report in reports)
    if as_json:
        emit({"ok": ok, "policies": reports})
    raise typer.Exit(0 if ok else FAILED)


def _show(report: dict[str, Any]) -> None:
    verdict = "ok" if report["ok"] else "FAILED"
    behaviors = ", ".join(report["behaviors"])
    inputs = f"{report['traffic']} traffic" if report["traffic"] else f"{report['prompts']} prompts"
    inputs = "one stream of traffic" if report["lag"] else inputs
    say(f"{report['path']}: {verdict} ({report['name']}; {inputs}; {behaviors})")
    for name, sizes in report["groups"].items():
        groups = [one_line(group, 40) + f" ({size})" * bool(size) for group, size in sizes.items()]
        more = ", and more" * (len(groups) > _LISTED_GROUPS)
        counted = f"{len(groups)} group{'s' * (len(groups) > 1)}"
        say(f"  {name} has {counted}: {', '.join(groups[:_LISTED_GROUPS])}{more}")
    if report["power"]:
        _show_power(report["power"])
    for note in report["notes"]:
        say(f"  {note}")
    if report["edit"]:
        say("  The state has another version of this policy. With this one:", "bold")
    for sentence in report["edit"]:
        say(f"    {sentence}")
    for side, probe in report["probe"].items():
        for number, sample in enumerate(probe["samples"], 1):
            say(f"  {side}, sample {number}", "bold")
            show_scored(sample, sample["scores"], indent=4)
    for warning in report["warnings"]:
        say(f"  warning: {warning}", "yellow")
    for side, probe in report["probe"].items():
        _show_probe(side, probe)


def _show_gate(gate: dict[str, Any], candidates: int) -> None:
    def words(cost: dict[str, Any] | None) -> str:
        if not cost:
            return "more pairs than could be simulated"
        price = "" if cost["dollars"] is None else f", for {dollars(cost['dollars'])}"
        return f"about {cost['pairs']:,} pairs and {cost['calls']:,} calls{price}"

    whom = f"all {candidates} candidates, if they are" if candidates > 1 else "a candidate that is"
    say(f"  A gate is likely to pass {whom} unchanged, after {words(gate['to_pass'])}.", "bold")
    say(f"  At twice the tolerance, it is likely to fail after {words(gate['to_fail'])}.", "bold")
    say(
        f"  The reference disagreed with itself on {gate['slowest']} in {gate['disagrees']:.0%} of "
        f"{gate['probed']} pairs."
    )


def _show_power(power: dict[str, list[dict[str, Any]]]) -> None:
    from monitor.workflows.check.power import HISTORY_DAYS

    def cell(reach: dict[str, Any]) -> str:
        size, hours = f"{reach['shift']:.3g}", reach["hours"]
        if hours is None or reach["beyond"] in ("lag", "baseline"):
            return f"{size}: never ({reach['beyond']})"
        old = (reach["history_days"] or 0) > HISTORY_DAYS
        return f"{size}: {reach['calls']:,}, {duration(hours)}" + "*" * old

    rows = [
        ["  in one group" if start else name, *map(cell, sizes[start : start + 3])]
        for name, sizes in power.items()
        for start in range(0, len(sizes), 3)
    ]
    say("  Each shift's size, and about how many calls and how long it takes to find:")
    out.print(table(["behavior", "small", "medium", "large"], rows))
    reaches = [reach for sizes in power.values() for reach in sizes]
    for name, sizes in power.items():
        if hours := sizes[0]["warm_up_hours"]:
            say(f"  The times of {name} include {duration(hours)} of warm-up, before it can fire.")
    if oldest := max(reach["history_days"] or 0 for reach in reaches):
        say(f"  These hold for a shift that begins when the history is {HISTORY_DAYS} days old.")
        if oldest > HISTORY_DAYS:
            say(f"  * marks those that need an older history: {oldest} days at the most.")


def _show_probe(side: str, probe: dict[str, Any]) -> None:
    if probe["error"]:
        say(f"  {side}: {probe['error']}", "red")
        return

    answers = f"  {side}: {probe['model'] or 'answers'} in {probe['latency_seconds']:.2f} s"
    if not probe["ranges"]:
        say(answers)
        return

    def between(name: str) -> str:
        low, high = (f"{float(f'{end:.2g}'):,.0f}" for end in probe["ranges"][name])
        return f"about {low}" if low == high else f"{low} to {high}"

    say(
        f"{answers}; a day takes {probe['calls_per_day']:,} calls, "
        f"{between('prompt_tokens')} prompt and {between('completion_tokens')} completion tokens"
    )
    if probe["price_source"]:
        low, high = map(dollars, probe["ranges"]["dollars"])
        spread = f" ({low} to {high})" * (low != high)
        cost = f"about {dollars(probe['dollars_per_day'])} a day{spread}"
        say(f"  {side}: {cost}, at {probe['price_source']}")
    else:
        say(
            f"  {side}: no price is known; add `price: {{input: 1, output: 4}}`, per million tokens"
        )
    for warning in probe["warnings"]:
        say(f"  warning: {side}: {warning}", "yellow")
