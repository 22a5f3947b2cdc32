import gc
import os
import signal
import sys
import threading
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn
from urllib.parse import urlsplit

from typer import Option

from monitor.cli.options import (
    DEFAULT_LISTEN,
    DEFAULT_STATE,
    Listen,
    Once,
    Paths,
    State,
    read_token,
)
from monitor.cli.state import show_status
from monitor.domain.errors import InputError

if TYPE_CHECKING:
    from monitor.daemon.service import DaemonOptions
    from monitor.policy.loaded import LoadedPolicy


def run(
    paths: Paths,
    state: State = DEFAULT_STATE,
    listen: Listen = DEFAULT_LISTEN,
    token_file: Annotated[
        Path | None, Option(metavar="FILE", help="The API's token. Or set SHIFTWATCH_TOKEN.")
    ] = None,
    external_url: Annotated[
        str | None,
        Option(metavar="URL", envvar="SHIFTWATCH_EXTERNAL_URL", help="Where alerts link to."),
    ] = None,
    fleet_alpha: Annotated[
        float | None,
        Option(
            envvar="SHIFTWATCH_FLEET_ALPHA", help="Bound false alerts over all policies together."
        ),
    ] = None,
    ray: Annotated[
        str | None,
        Option(metavar="ADDRESS", envvar="SHIFTWATCH_RAY", help="Run rounds on this cluster."),
    ] = None,
    ray_workers: Annotated[
        int,
        Option(
            min=1, envvar="SHIFTWATCH_RAY_WORKERS", help="The most workers on CPUs, and on GPUs."
        ),
    ] = 16,
    log_format: Annotated[
        Literal["auto", "json", "text"], Option(help="auto is text on a terminal.")
    ] = "auto",
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Option(help="The lowest level to log.")
    ] = "info",
    require_token: Annotated[
        bool,
        Option(
            "--require-token",
            envvar="SHIFTWATCH_REQUIRE_TOKEN",
            help="If no token is set, show prompts and replies to nobody, even on loopback.",
        ),
    ] = False,
    max_rounds: Annotated[
        int,
        Option(min=1, envvar="SHIFTWATCH_MAX_ROUNDS", help="The most rounds under way at once."),
    ] = 512,
    grafana_url: Annotated[
        str | None,
        Option(
            metavar="URL", envvar="SHIFTWATCH_GRAFANA_URL", help="Where links to dashboards go."
        ),
    ] = None,
    traffic_token_file: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="A token that can only post traffic. Or set SHIFTWATCH_TRAFFIC_TOKEN.",
        ),
    ] = None,
    once: Once = False,
) -> None:
    """Run the daemon. It tests the policies, sends alerts and serves the pages."""
    import asyncio

    # SIGHUP asks for a reload, and must not end a daemon that is starting.
    if not once:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    import structlog

    from monitor.daemon.http import server
    from monitor.daemon.logs import configure_logs
    from monitor.daemon.service import DaemonOptions, load_runnable, serve
    from monitor.store.database import Database

    configure_logs(log_format, log_level)
    external_url, grafana_url = _url("external", external_url), _url("grafana", grafana_url)
    check_fleet_alpha(fleet_alpha)
    token = read_token(token_file, "SHIFTWATCH_TOKEN")
    traffic_token = read_token(traffic_token_file, "SHIFTWATCH_TRAFFIC_TOKEN")
    if token and token == traffic_token:
        raise InputError("the traffic token is the same as the API's; give senders another")
    if require_token and not token:
        structlog.get_logger(__name__).warning("no token is set, so HTTP shows replies to nobody")
    workers = ray_workers if ray else None
    options = DaemonOptions(
        paths,
        external_url,
        token,
        fleet_alpha,
        workers,
        require_token,
        max_rounds,
        grafana_url,
        traffic_token,
    )
    _allow_many_sockets()
    policies = load_runnable(options)
    if once:
        _run_once(policies, state, options)
    if any(loaded.policy.mode for loaded in policies) and not (token or traffic_token):
        fix = "set SHIFTWATCH_TRAFFIC_TOKEN or SHIFTWATCH_TOKEN"
        structlog.get_logger(__name__).warning(f"no token is set, so no traffic is taken; {fix}")
    # A thread that has read from the database or a socket waits this long for the GIL.
    sys.setswitchinterval(0.0005)
    # A round makes thousands of short-lived objects, and searching them for cycles wastes time.
    gc.set_threshold(20_000)
    database = Database(state)
    with (
        closing(database),
        database.sole_daemon(),
        server.listen(listen) as sock,
        asyncio.Runner() as runner,
    ):
        if ray:
            _connect(ray)
        if token or traffic_token:
            _offer_sign_in(external_url or server.url_of(sock), token)
        runner.run(serve(database, policies, sock, options))
        # A thread that is loading a model cannot be interrupted, and has nothing to save.
        exit_timer = threading.Timer(3.0, os._exit, [0])
        exit_timer.daemon = True
        exit_timer.start()


def check_fleet_alpha(fleet_alpha: float | None) -> None:
    if fleet_alpha is not None and not 1e-9 <= fleet_alpha < 1:
        raise InputError("--fleet-alpha must be above 0 and below 1, like 0.05")


def _run_once(policies: "list[LoadedPolicy]", state: str, options: "DaemonOptions") -> NoReturn:
    import asyncio

    from monitor.daemon.once import run_once
    from monitor.store.database import Database

    if options.ray_workers:
        raise InputError("--once runs its rounds on this machine; leave out --ray")
    for loaded in policies:
        if loaded.policy.mode:
            problem = "takes traffic, which needs a daemon to be posted to; leave out --once"
            raise loaded.document.error(("reference",), problem)
    with closing(Database(state)) as database:
        with database.without_daemon():
            asyncio.run(run_once(database, policies, options))
        show_status(database, [loaded.name for loaded in policies])


def _offer_sign_in(url: str, token: str | None) -> None:
    """Print a link that signs a browser in. It goes to a terminal only, and so into no log."""
    from monitor.daemon.http.access import sign_in_link

    url = url.rstrip("/").replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    if terminal := next((stream for stream in (sys.stderr, sys.stdout) if stream.isatty()), None):
        link = sign_in_link(url, token)
        print(f"To open the pages, follow this within an hour:\n{link}", file=terminal, flush=True)


def _url(flag: str, value: str | None) -> str | None:
    """Check a URL and remove any password, since links are public."""
    from monitor.config.fields import check_url

    try:
        parts = urlsplit(check_url(value)) if value else None
    except InputError as error:
        raise InputError(f"--{flag}-url {error}") from None
    return parts and parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _allow_many_sockets() -> None:
    """Raise the limit on open files. The usual 1,024 are too few when many endpoints are slow."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _connect(address: str) -> None:
    if find_spec("ray") is None:
        raise InputError("--ray needs the ray extra; in a checkout, run: pip install '.[ray]'")
    from monitor.cluster.pool import connect

    connect(address)
