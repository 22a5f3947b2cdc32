"""This script writes the Grafana dashboards: python deploy/grafana/generate.py [FOLDER]

Queries aggregate over `instance` and `pod`, so a line goes on when the daemon moves.
"""

import json
import sys
from pathlib import Path
from string import ascii_uppercase

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models

SOURCE = styles.DataSourceRef(type_val="prometheus", uid="${datasource}")
POLICY = 'policy="$policy"'
# Grafana escapes the values of a variable that takes several, as for a regular expression.
BEHAVIOR = f'{POLICY}, behavior=~"$behavior"'
# Rounds are minutes apart, so a rate over a shorter window would show only their spikes.
WINDOW = "30m"
SIDES = {"reference": "blue", "candidate": "orange"}
STATES = {
    "watching": "green",
    "no_data": "yellow",
    "shift": "red",
    "losing": "orange",
    "warning": "light-yellow",
    "acknowledged": "purple",
    "paused": "blue",
    "starting": "light-blue",
}
PRICES = "In the last 24 hours, at each endpoint's `price` or else its list price, if one is known."
NO_PRICE = "No price known"
NO_TRAFFIC = "Takes no traffic"
ON_PAGE = "Open its page in shiftwatch"


def gauge(name, by, where=POLICY):
    return f"max by ({by}) (shiftwatch_{name}{{{where}}})"


def rate(name, by, where=POLICY):
    return f"sum by ({by}) (rate(shiftwatch_{name}{{{where}}}[{WINDOW}]))"


def hourly(name, by, where=POLICY):
    return f"3600 * {rate(name, by, where)}"


def state(where):
    def among(kind):
        return gauge("attention", "policy", ", ".join(filter(None, [where, f'kind="{kind}"'])))

    return " or ".join(f"{code} * {among(kind)}" for code, kind in enumerate(STATES))


def dollars(by, where):
    """Return a query for the last 24 hours' cost. Each side's tokens have their prices."""
    labels = "policy, side, kind"
    tokens = f"sum by ({labels}) (increase(shiftwatch_tokens_total{{{where}}}[1d]))"
    return f"sum by ({by}) ({tokens} * {gauge('token_price_dollars', labels, where)})"


def linked_to(builder, title):
    """Link a panel to the `url` label of its series."""
    link = dashboard.DashboardLink(title).url("${__field.labels.url:raw}").target_blank(True)
    return builder.data_links([link])


def open_incidents(where):
    """Return a panel with a tile for each open incident, which links to its page."""
    both, about = "policy, behavior", "incident, group, moved, url"
    info = gauge("incident_info", f"{both}, {about}", where)
    legend = "{{policy}} #{{incident}}: {{behavior}} {{moved}} {{group}}"
    built = number("Open incidents", "Click one for its page.", info, "red", 24, legend)
    return linked_to(built.text_mode(styles.BigValueTextMode.NAME).no_value("None"), ON_PAGE)


def budget_used(where):
    return {
        f"{{{{policy}}}} {kind}": f"{gauge(f'spent_{kind}', 'policy', where)}"
        f" / {gauge(f'budget_{kind}', 'policy', where)}"
        for kind in ("calls", "tokens")
    }


def setting(name, value):
    return models.DynamicConfigValue(name, value)


def colored(color):
    return setting("color", {"mode": "fixed", "fixedColor": color})


def steps(*pairs):
    thresholds = [models.Threshold(value, color) for value, color in pairs]
    return dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(thresholds)


def panel(builder, title, about, queries, span, height, instant=False):
    """Fill in a panel. `queries` maps each legend to its expression."""
    builder.title(title).description(about).datasource(SOURCE).span(span).height(height)
    for letter, (legend, expr) in zip(ascii_uppercase, queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(expr).legend_format(legend)
        builder.with_target(query.instant() if instant else query.range())
    return builder


def legend(shown=True):
    options = common.VizLegendOptions().show_legend(shown)
    return options.display_mode(styles.LegendDisplayMode.LIST).placement(
        styles.LegendPlacement.BOTTOM
    )


def lines(title, about, queries, unit="short", span=8):
    tooltip = common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI)
    built = panel(timeseries.Panel(), title, about, queries, span, 8)
    built = built.min(0).max(1) if unit == "percentunit" else built
    return built.unit(unit).legend(legend()).tooltip(tooltip)


def against(title, about, queries, limit):
    dashed = setting("custom.lineStyle", {"fill": "dash", "dash": [10, 10]})
    return lines(title, about, queries, span=6).override_by_name(limit, [colored("red"), dashed])


def number(title, about, expr, color=None, span=4, legend=None):
    """Return a panel of one number. If a color is given, anything above zero has it."""
    built = panel(stat.Panel(), title, about, {legend or title: expr}, span, 4, instant=True)
    built.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    built.graph_mode(styles.BigValueGraphMode.NONE)
    return built.thresholds(steps((None, "green"), (1, color)) if color else steps((None, "text")))


def timeline(where, height):
    about = "The most urgent thing to say of each policy, as on the status page."
    names = {
        str(code): models.ValueMappingResult(kind.replace("_", " "), color)
        for code, (kind, color) in enumerate(STATES.items())
    }
    built = panel(statetimeline.Panel(), "State", about, {"{{policy}}": state(where)}, 24, height)
    # Under the default scheme, this panel would show the thresholds' ranges instead of the names.
    built.color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.FIXED))
    return built.mappings([models.ValueMap(names)]).merge_values(True).legend(legend(False))


def marks(name, color, expr, title):
    query = dashboard.AnnotationQuery().name(name).datasource(SOURCE).enable(True)
    return query.icon_color(color).expr(expr).title_format(title)


def board(name, *where):
    firing = ", ".join(['alertname=~"Shiftwatch.+"', 'alertstate="firing"', *where])
    selector = ", ".join(where)
    incidents = gauge("incident_info", "policy, behavior, incident, group, moved, url", selector)
    onsets = f"1000 * {gauge('incident_onset_timestamp_seconds', 'policy, behavior', selector)}"
    versions = (
        f"1000 * {gauge('version_change_timestamp_seconds', 'policy, side, version', selector)}"
    )
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    others = dashboard.DashboardLink("shiftwatch").type(models.DashboardLinkType.DASHBOARDS)
    return (
        dashboard.Dashboard(f"shiftwatch / {name}")
        .uid(f"shiftwatch-{name}")
        .tags(["shiftwatch"])
        .time("now-6h", "now")
        .refresh("1m")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(others.tags(["shiftwatch"]).keep_time(True))
        .with_variable(source)
        .annotation(
            marks("Alerts", "red", f"ALERTS{{{firing}}}", "{{alertname}}").tag_keys(
                "policy,behavior,severity"
            )
        )
        .annotation(
            marks("Incidents", "purple", incidents, "Incident {{incident}}: {{behavior}} {{moved}}")
            .text_format("{{url}}")
            .tag_keys("policy,group")
        )
        .annotation(
            marks("Onsets", "orange", onsets, "The shift in {{behavior}} began about here")
            .tag_keys("policy")
            .use_value_for_time(True)
        )
        .annotation(
            marks("Versions", "yellow", versions, "The {{side}} began to report {{version}}")
            .tag_keys("policy")
            .use_value_for_time(True)
        )
    )


def choice(label, series):
    return (
        dashboard.QueryVariable(label)
        .label(label.title())
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
    )


def fleet():
    def by_policy(title, about, expr, unit="short"):
        return lines(title, about, {"{{policy}}": expr}, unit)

    def count(name, where=""):
        return f"sum({gauge(name, 'policy', where)})"

    both = "policy, behavior"
    overall, group = (
        f"{gauge(f'{kind}log_wealth', both, '')} / {gauge(f'{kind}log_wealth_threshold', both, '')}"
        for kind in ("", "group_")
    )
    wealth = f"({group}) > ({overall}) or ({overall})"
    totals = [
        number("Policies", "Policies that run.", f"count({gauge('epoch', 'policy', '')})"),
        number(
            "Shifted",
            "Policies with a shift, acknowledged or not.",
            count("policy_state", 'state="shift"'),
            color="red",
        ),
        number(
            "No data",
            "No pairs yet, or none in the last round.",
            count("policy_state", 'state="no_data"'),
            color="yellow",
        ),
        number("Idle", "Paused, out of budget or of references, or warming up.", count("idle")),
        number("Undelivered", "Alerts in the outbox.", count("deliveries_pending"), color="red"),
        number(
            "Failed reloads",
            "Daemons that still run their old policies.",
            "sum(1 - shiftwatch_config_last_reload_successful)",
            color="red",
        ),
    ]
    linked = [
        timeline("", 8),
        lines(
            "Evidence of a shift",
            "How far each behavior's leading test is on the way to an alert, which fires at 100%.",
            {"{{policy}} {{behavior}}": f"clamp({wealth}, 0, 1)"},
            "percentunit",
            span=24,
        ),
        by_policy(
            "Pairs per hour",
            "Pairs tested, or replies against a history.",
            hourly("pairs_total", "policy", ""),
        ),
        by_policy(
            "Incomplete pairs",
            "Recent pairs without a reply or a score.",
            gauge("drop_ratio", "policy", ""),
            "percentunit",
        ),
        by_policy(
            "Tokens per hour", "Both sides and judges.", hourly("tokens_total", "policy", "")
        ),
        lines("Budget used", "This UTC day.", budget_used(""), "percentunit").no_value("No budget"),
        by_policy("Dollars a day", PRICES, dollars("policy", ""), "currencyUSD").no_value(NO_PRICE),
    ]
    memory = "shiftwatch_process_resident_memory_bytes"
    processor = "rate(shiftwatch_process_cpu_seconds_total[$__rate_interval])"
    daemon = [
        lines("Memory", "Resident, per daemon.", {"{{instance}}": memory}, "bytes", 4),
        lines("CPU", "Cores in use, per daemon.", {"{{instance}}": processor}, span=4),
    ]
    target = "/d/shiftwatch-policy?var-policy=${__field.labels.policy}"
    target += "&${datasource:queryparam}&${__url_time_range}"
    for chart in linked:
        chart.data_links([dashboard.DashboardLink("Open this policy").url(target)])
    built = board("fleet")
    for chart in [*totals, open_incidents(""), *linked, *daemon]:
        built.with_panel(chart)
    return built


def behavior_panels():
    def of(name):
        return gauge(name, "behavior", BEHAVIOR)

    means = lines(
        "Mean score",
        "Over the last 200 pairs, or replies against a history.",
        {"{{side}}": gauge("score_mean", "side", BEHAVIOR)},
        span=6,
    )
    spread = lines(
        "Score distribution",
        "Each side's median in bands from 0.25 to 0.75 and from 0.1 to 0.9, over 200 pairs.",
        {"{{side}} {{level}}": gauge("score_quantile", "side, level", BEHAVIOR)},
        span=6,
    )
    unlisted = setting("custom.hideFrom", {"legend": True, "tooltip": False, "viz": False})
    for side, color in SIDES.items():
        means.no_value("No scalar score").override_by_name(side, [colored(color)])
        spread.no_value("No scalar score").override_by_regexp(f"{side} .*", [colored(color)])
        for low, high in [("0.1", "0.9"), ("0.25", "0.75")]:
            edge = [setting("custom.lineWidth", 0), unlisted]
            fill = [
                setting("custom.fillBelowTo", f"{side} {low}"),
                setting("custom.fillOpacity", 15),
            ]
            spread.override_by_name(f"{side} {low}", edge)
            spread.override_by_name(f"{side} {high}", edge + fill)
    return [
        against(
            "Evidence",
            "An alert fires when the evidence, measured as log wealth, reaches the threshold.",
            {"evidence": of("log_wealth"), "threshold": of("log_wealth_threshold")},
            "threshold",
        ),
        against(
            "Distance",
            "A lower bound on the distance, against the tolerance.",
            {"at least": of("distance_lower"), "epsilon": of("epsilon")},
            "epsilon",
        ),
        means,
        spread,
        against(
            "Groups",
            "The evidence in the leading group, or in each group with `group_metrics`.",
            {
                "{{group}}": gauge("group_log_wealth", "group", BEHAVIOR),
                "threshold": of("group_log_wealth_threshold"),
            },
            "threshold",
        ).no_value("No groups"),
        against(
            "Tolerance in effect",
            "Lost replies, and a history that is still short, can hide a change beyond epsilon.",
            {
                "epsilon": of("epsilon"),
                "in effect": of("tolerance_in_effect"),
                "losses": f"{of('tolerance_in_effect')} - {of('epsilon')}",
                "a history's sensitivity": of("sensitivity"),
            },
            "epsilon",
        ),
        number(
            "Incident: means",
            "The open incident's estimate of each side's mean since the onset, as on its page.",
            gauge("incident_mean", "side", BEHAVIOR),
            span=6,
            legend="{{side}}",
        )
        .height(8)
        .no_value("No incident"),
        lines(
            "Incident: change",
            "The open incident's estimate and its 95% interval, as they are refined.",
            {"{{bound}}": gauge("incident_change", "bound", BEHAVIOR)},
            span=6,
        ).no_value("No incident"),
    ]


def row_panels():
    limit = f"max({gauge('traffic_queue_limit', 'policy')})"
    return [
        lines(
            "Rows per hour",
            "Rows of both sides. Each ends up used or unused (`left_over`), and may be late too.",
            {"{{fate}}": hourly("traffic_rows_total", "fate")},
        ).no_value(NO_TRAFFIC),
        lines(
            "Queue",
            "Rows that wait for a round, as a share of the limit. At 100%, senders are refused.",
            {"queued": f"sum({gauge('traffic_queued', 'side')}) / {limit}"},
            "percentunit",
        ).no_value(NO_TRAFFIC),
        lines(
            "Refused per hour",
            "Requests with rows that the daemon did not take.",
            {"{{reason}}": hourly("traffic_refused_total", "reason")},
        ).no_value(NO_TRAFFIC),
    ]


def request_panels():
    def quantiles(name, tail=0.95):
        buckets = rate(f"{name}_bucket", "side, le")
        levels = {"median": 0.5, f"p{tail * 100:.0f}": tail}
        return {
            f"{{{{side}}}} {n}": f"histogram_quantile({q}, {buckets})" for n, q in levels.items()
        }

    return [
        lines(
            "Pairs per hour",
            "In an incomplete pair, a reply was dropped (left out) or lost (counted at its worst).",
            {
                "tested": hourly("pairs_total", "policy"),
                "incomplete": hourly("pairs_incomplete_total", "policy"),
                "follow-ups": hourly("follow_up_pairs_total", "policy"),
            },
        ),
        lines(
            "Errors per hour",
            "Requests without a reply, and rounds that failed as a whole.",
            {
                "{{side}} {{reason}}": hourly("failures_total", "side, reason"),
                "rounds": hourly("round_errors_total", "policy"),
            },
        ),
        lines("Latency", "Time to a whole reply.", quantiles("reply_duration_seconds"), "s"),
        lines(
            "First token",
            "Time until a streamed reply began, with text, reasoning or a tool call.",
            quantiles("first_token_seconds"),
            "s",
            12,
        ).no_value("No streams"),
        lines(
            "Tokens per second",
            "Speed of a streamed reply after its first token. p5 is the slow end.",
            quantiles("tokens_per_second", 0.05),
            span=12,
        ).no_value("No streams"),
        lines(
            "Tokens per hour",
            "As servers report them, or estimated.",
            {"{{side}} {{kind}}": hourly("tokens_total", "side, kind")},
        ),
        lines("Budget used", "This UTC day.", budget_used(POLICY), "percentunit").no_value(
            "No budget"
        ),
        lines(
            "References left",
            "Unused replies of a `recorded` or `past` reference.",
            {"references": gauge("baseline_remaining", "policy")},
        ).no_value("Live reference"),
        lines(
            "Incomplete pairs",
            "Recent pairs without a reply or a score.",
            {"pairs": gauge("drop_ratio", "policy")},
            "percentunit",
            span=12,
        ),
        lines(
            "Dollars a day", PRICES, {"{{side}}": dollars("side", POLICY)}, "currencyUSD", 12
        ).no_value(NO_PRICE),
    ]


def policy():
    def of_policy(name):
        return gauge(name, "policy")

    began = f"1000 * {of_policy('epoch_start_timestamp_seconds')}"
    behaviors = choice("behavior", f"shiftwatch_behavior_info{{{POLICY}}}")
    everything = models.VariableOption(text="All", value="$__all")
    built = (
        board("policy", POLICY)
        .with_variable(choice("policy", "shiftwatch_epoch"))
        .with_variable(behaviors.multi(True).include_all(True).current(everything))
        .annotation(marks("Epochs", "blue", began, "An epoch began").use_value_for_time(True))
    )
    for chart in [
        number("Epoch", "Runs of the test so far.", of_policy("epoch"), span=4),
        number(
            "Pairs",
            "Tested in this epoch. Against a history, these are replies.",
            of_policy("epoch_pairs"),
        ),
        number(
            "Last round",
            "Time since it ended.",
            f"time() - {of_policy('last_round_timestamp_seconds')}",
        ).unit("s"),
        number("Tokens today", "Since midnight UTC.", of_policy("spent_tokens")).unit("short"),
        number("Dollars a day", PRICES, dollars("policy", POLICY))
        .unit("currencyUSD")
        .no_value(NO_PRICE),
        linked_to(
            number("Status page", ON_PAGE, gauge("policy_info", "policy, url"), legend="Open"),
            ON_PAGE,
        ).text_mode(styles.BigValueTextMode.NAME),
        open_incidents(POLICY),
        timeline(POLICY, 4),
    ]:
        built.with_panel(chart)
    for row, panels in [
        (dashboard.Row("$behavior").repeat("behavior"), behavior_panels()),
        (dashboard.Row("Requests"), request_panels()),
        (dashboard.Row("Live traffic"), row_panels()),
    ]:
        built.with_row(row)
        for chart in panels:
            built.with_panel(chart)
    return built


def write(folder):
    for make in (fleet, policy):
        model = json.loads(JSONEncoder().encode(make().build()))
        for position, part in enumerate(model["panels"], 1):
            part["id"] = position
        for part in model["links"] + model["annotations"]["list"]:
            del part["placement"]  # the SDK's default tucks them into a menu
        text = json.dumps(model, indent=2, sort_keys=True)
        (folder / f"{make.__name__}.json").write_text(text + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("dashboards"))
