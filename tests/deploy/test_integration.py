"""These tests run the daemon with a real Prometheus and Alertmanager, configured as in Compose."""

import json
import math
import os
import random
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager

import httpx
import pytest
import yaml

from tests.deploy.test_deploy import DASHBOARDS, DEPLOY, RULES, output, program, read
from tests.support import (
    DaemonProcess,
    completion,
    dead_endpoint,
    free_port,
    wait_for,
    write_policy,
)
from tests.support.scripted import HISTORY, tagged_prompts
from tests.support.traffic import traffic_policy

TOKEN = "a-token-for-this-test"
VARIABLES = {"$behavior": "length", "$__rate_interval": "1m"}


@contextmanager
def serving(binary, folder, config, *flags):
    """Yield a client of the program, once it is ready."""
    folder.mkdir()
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    address, log = f"127.0.0.1:{free_port()}", folder / "log"
    command = [binary, "--config.file=config.yaml", f"--web.listen-address={address}", *flags]
    with (
        log.open("wb") as file,
        subprocess.Popen(command, cwd=folder, stderr=file) as process,
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=30) as client,
    ):

        def ready():
            assert process.poll() is None, log.read_text()
            return client.get("/-/ready").status_code == 200

        try:
            wait_for(ready)
            yield client
        finally:
            process.kill()


def start_alertmanager(folder, receiver):
    config = read(DEPLOY / "compose/alertmanager.yaml")
    config["route"] |= {"group_wait": "0s", "group_interval": "500ms"}
    hooks = [{"url": receiver.url, "send_resolved": True}]
    config["receivers"] = [
        {"name": r["name"], "webhook_configs": hooks} for r in config["receivers"]
    ]
    binary = program("prometheus-alertmanager", "alertmanager")
    return serving(binary, folder, config, "--storage.path=data", "--cluster.listen-address=")


def start_prometheus(folder, daemon, alertmanager):
    def only(url):
        return [{"targets": [f"127.0.0.1:{httpx.URL(url).port}"]}]

    config = read(DEPLOY / "compose/prometheus.yaml")
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(RULES.with_name(name)) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    config["scrape_configs"] = [job | {"static_configs": only(daemon.url)}]
    config["alerting"]["alertmanagers"] = [{"static_configs": only(alertmanager.base_url)}]
    return serving(program("prometheus"), folder, config, "--storage.tsdb.path=data")


def dashboard_queries():
    for path in DASHBOARDS.iterdir():
        board = json.loads(path.read_text())
        queries = [t["expr"] for panel in board["panels"] for t in panel.get("targets", ())]
        queries += [mark["expr"] for mark in board["annotations"]["list"]]
        for variable in board["templating"]["list"]:
            if variable["type"] == "query":
                series, label = re.fullmatch(
                    r"label_values\((.+), (\w+)\)", variable["query"]
                ).groups()
                queries.append(f"count by ({label}) ({series}) unless on ({label}) vector(0)")
        yield from queries


def has_data(prometheus, query, policy):
    for name, value in (VARIABLES | {"$policy": policy}).items():
        query = query.replace(name, value)
    now = time.time()
    span = {"query": query, "start": now - 120, "end": now, "step": 1}
    answer = prometheus.get("/api/v1/query_range", params=span)
    assert answer.status_code == 200, f"{query}: {answer.text}"
    found = answer.json()["data"]["result"]
    return any(math.isfinite(float(value)) for series in found for _, value in series["values"])


@pytest.mark.services
def test_a_shift_pages_by_both_paths_and_resolves_after_a_rollback(server, tmp_path):
    promtool, rng, broken = program("promtool"), random.Random(0), set()

    def respond(body):
        bad = body["model"] in broken
        text = "word " * rng.randint(*((20, 30) if bad else (1, 3)))
        return completion(text) | {"model": "v2" if bad else "v1"}

    def received(status, policy):
        """Return who got which shift alerts. Only alerts that were sent directly have an id."""
        return {
            (body["receiver"], "direct" if "alert_id" in labels else "rule", labels["behavior"])
            for body in receiver.bodies
            for alert in body["alerts"]
            if (labels := alert["labels"])["alertname"] == "ShiftwatchShift"
            and (alert["status"], labels["policy"]) == (status, policy)
        }

    model, receiver = server(respond), server(lambda _: {})
    folder = tmp_path / "policies"
    folder.mkdir()
    length = {"scorer": "length", "epsilon": 0.3}
    with ExitStack() as stack:
        alertmanager = stack.enter_context(start_alertmanager(tmp_path / "alertmanager", receiver))
        write_policy(
            folder,
            model,
            model.endpoint(model="bot", price={"input": 1, "output": 4}),
            alerts=[{"type": "alertmanager", "url": str(alertmanager.base_url)}],
            behaviors=[length],
            budget={"calls": 10**6, "tokens": 10**9},
            schedule={"every": "1s", "pairs": 32},
        )
        minor = [length | {"severity": "ticket"}]
        write_policy(folder, model, model.endpoint(model="minor"), "minor", behaviors=minor)
        write_policy(folder, {"api": "past", "lag": "1h"}, dead_endpoint(), "dead")
        grouped = [length | {"by": "tag", "group_epsilon": 0.4}]
        prompts = tagged_prompts(folder, 40, 2)
        streamed = model.endpoint(stream=True)
        write_policy(folder, HISTORY, streamed, "grouped", behaviors=grouped, prompts=prompts)
        traffic_policy(folder, "canary", name="posted")
        env = {**os.environ, "SHIFTWATCH_TOKEN": TOKEN}
        grafana = "http://grafana.invalid"
        daemon = DaemonProcess(folder, tmp_path / "state", "--grafana-url", grafana, env=env)
        prometheus = stack.enter_context(
            start_prometheus(tmp_path / "prometheus", daemon, alertmanager)
        )
        stack.enter_context(daemon)

        wait_for(lambda: has_data(prometheus, 'shiftwatch_pairs_total{policy="bot"} > 0', "bot"))
        assert not received("firing", "bot") and not received("firing", "minor")

        broken |= {"bot", "minor"}
        both = {("page", "rule", "length"), ("page", "direct", "length")}
        wait_for(lambda: received("firing", "bot") == both)
        assert daemon.client.get("/api/v1/policies/bot/verdict").json()["verdict"] == "shift"
        assert not received("resolved", "bot")
        told = {
            "alert_id" in alert["labels"]: alert
            for body in receiver.bodies
            for alert in body["alerts"]
            if (alert["labels"]["policy"], alert["labels"]["alertname"])
            == ("bot", "ShiftwatchShift")
        }
        by_rule = told[False]["annotations"]
        assert re.fullmatch(
            r"bot: length went up from 1?\d\S* to 1\d\d\S* characters\.", by_rule["summary"]
        )
        assert re.match(r"The change is \+1.* to \+1.*\. It began about 2", by_rule["description"])
        assert by_rule["incident_url"] == told[True]["generatorURL"]
        assert "v1 became v2" in told[True]["annotations"]["summary"]
        assert daemon.client.get(by_rule["incident_url"], auth=("", TOKEN)).status_code == 200
        assert by_rule["dashboard_url"] == f"{grafana}/d/shiftwatch-policy?var-policy=bot"
        broken.remove("bot")
        output(promtool, "check", "metrics", input=daemon.client.get("/metrics").text)

        ticket = {("ticket", "rule", "length")}
        wait_for(lambda: received("firing", "minor") == ticket)
        headers = {"authorization": f"Bearer {TOKEN}"}
        daemon.client.post("/api/v1/policies/minor/ack", headers=headers).raise_for_status()
        daemon.client.post("/api/v1/policies/minor/pause?for=1h", headers=headers)
        wait_for(lambda: received("resolved", "minor") == ticket)
        assert daemon.metric("shift_detected", policy="minor") == 1

        wait_for(lambda: received("resolved", "bot") == both)
        assert daemon.policy()["epoch"] == 2
        assert daemon.metric("shift_detected", policy="bot") == 0

        # Each of failures, stored references, groups, streams and a queue is in one policy alone.
        wait_for(lambda: has_data(prometheus, "shiftwatch_sensitivity", "grouped"))
        policies = "bot", "dead", "grouped", "posted"
        empty = [
            query
            for query in dashboard_queries()
            if not any(has_data(prometheus, query, policy) for policy in policies)
        ]
        assert not empty
        (group,) = prometheus.get("/api/v1/rules").json()["data"]["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
        # The rules' own tests use made-up series, which would outlive a renamed metric.
        exported = daemon.client.get("/metrics").text
        for name in re.findall(r"shiftwatch_\w+", RULES.read_text()):
            assert f"# TYPE {name} " in exported
        for selector in re.findall(r'shiftwatch_\w+\{(?:kind|reason)="\w+"}', RULES.read_text()):
            assert has_data(prometheus, selector, "bot"), selector
