import asyncio
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from prometheus_client import generate_latest
from transformers import BatchEncoding
from transformers.modeling_outputs import SequenceClassifierOutput

from monitor.daemon.scheduler.pacing import Pace, spread
from monitor.daemon.service import Daemon, DaemonOptions
from monitor.domain.messages import Prompt
from monitor.endpoints.factory import open_endpoint
from monitor.endpoints.http import connections
from monitor.metrics.collector import PolicyCollector
from monitor.metrics.exposition import Exposition
from monitor.models.batching import Batcher
from monitor.policy.loaded import load_policies, load_policy
from monitor.rounds.registration import register
from monitor.store import epochs, fleet, views
from monitor.store.database import Database
from tests.support import Answer, completion, play, status_of, wait_for, write_policy

pytestmark = pytest.mark.both_stores


def test_the_fleets_shares_never_sum_past_one():
    for scale in (10, 1000):
        shares = fleet.share(scale, np.arange(1.0, 2e6))
        assert 0.999 < shares.sum() < 1


def test_every_epoch_takes_the_next_share_of_the_fleets_alpha(database, server, tmp_path, cli):
    def policy(name, fleet_alpha=0.05, **keys):
        path = write_policy(tmp_path, server(), server(lambda _: "longer"), name, **keys)
        return replace(load_policy(path), fleet_alpha=fleet_alpha)

    with database.write() as connection:
        fleet.open_sequence(connection, 2)
    bot, alone = policy("bot"), policy("alone", None)
    for loaded in (bot, policy("strict", alpha=1e-6), alone, bot):
        register(database, loaded)
    cli("ack", "bot", "--restart", "--state", database.location)
    with database.write() as connection:
        fleet.open_sequence(connection, 5000)  # A later, larger fleet goes on in the same sequence.
        epochs.begin_again(connection, "bot", "recovered", time.time())
        alphas = [epoch.alpha for epoch in views.all_epochs(connection, "bot")]
    assert alphas == [0.05 * fleet.share(10, number) for number in (1, 3, 4)]
    assert [status_of(database, name).epoch.alpha for name in ("strict", "alone")] == [1e-6, 0.01]
    evidence = play(database, bot, 4).epoch.behaviors[0].evidence
    assert evidence.shifted and evidence.log_threshold == pytest.approx(-np.log(alphas[-1]))
    assert "fleet alpha" in register(database, replace(alone, fleet_alpha=0.05))
    assert "fleet alpha" in register(database, alone)


def test_rounds_are_spread_over_their_interval(tmp_path, server):
    one = server()
    for number in range(20):
        write_policy(tmp_path, one, one, f"p{number:02}", schedule={"every": "1m"})
    policies = load_policies([tmp_path])
    paces = list(spread(policies).values())
    assert paces[0] == Pace(0, 0) and max(pace.first for pace in paces) < 2
    assert np.diff([pace.phase for pace in paces]) == pytest.approx(3)
    assert all(loaded.prompts is policies[0].prompts for loaded in policies)


def test_rescheduling_keeps_a_policys_place_in_its_interval():
    pace = Pace(1, 45)
    assert [pace.wait(60, elapsed) for elapsed in (0, 100, 110, 3600)] == [105, 5, 55, 45]


def test_stuck_scorers_and_endpoints_starve_no_other_policy(tmp_path, server, monkeypatch):
    monkeypatch.setattr("monitor.daemon.scheduler.pacing.STEP_SECONDS", 0.01)
    (tmp_path / "stuck.py").write_text(
        "import threading\nfree, waiting = threading.Event(), set()\n"
        "def score(prompt, reply):\n    waiting.add(threading.get_ident())\n"
        "    return free.wait()\n"
    )
    release = threading.Event()
    quick, slow = server(), server(lambda _: release.wait() and "ok")
    for number in range(40):
        keys = {"behaviors": [{"name": "x", "scorer": "stuck:score"}]}
        write_policy(
            tmp_path, quick, quick, f"a{number}", schedule={"every": 1, "pairs": 1}, **keys
        )
    write_policy(tmp_path, slow, slow, "b")
    write_policy(tmp_path, quick, quick, "healthy")
    policies, database = load_policies([tmp_path]), Database(tmp_path / "state")
    import stuck

    def observe(daemon):
        wait_for(lambda: len(stuck.waiting) == 40)
        pairs = status_of(database, "healthy").epoch.pairs
        wait_for(lambda: status_of(database, "healthy").epoch.pairs > pairs and daemon.missed["b"])

    async def run():
        daemon = Daemon(database, DaemonOptions())
        with socket.create_server(("127.0.0.1", 0)) as sock:
            async with daemon.running(policies, sock):
                try:
                    await asyncio.to_thread(observe, daemon)
                    assert not status_of(database, "a0").epoch.pairs
                finally:
                    stuck.free.set()
                    release.set()

    asyncio.run(run())
    database.close()


def test_endpoints_share_connections_but_no_cookies(server, tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.5)
    fake, opened = server(lambda _: Answer(completion("ok"), headers={"set-cookie": "a=b"})), []
    fake.verify_request = lambda request, address: opened.append(request) or True
    spec = load_policy(write_policy(tmp_path, fake, fake)).policy.candidate

    async def run():
        endpoints = [open_endpoint(spec) for _ in range(5)]
        for endpoint in endpoints:
            await endpoint.ask(Prompt.of("hello"))
        await asyncio.to_thread(wait_for, lambda: all(sock.fileno() < 0 for sock in opened))
        for endpoint in endpoints:
            await endpoint.aclose()

    asyncio.run(run())
    assert len(opened) < 5 and not any(request["headers"]["cookie"] for request in fake.requests)


def test_policies_share_batches_and_a_bad_one_fails_alone():
    batches, go = [], threading.Event()

    def model(input_ids, attention_mask):
        batches.append(set(input_ids[:, 0].tolist()))
        go.wait()
        if 13 in input_ids:
            raise RuntimeError("unlucky")
        return SequenceClassifierOutput(logits=input_ids.sum(dim=1, keepdim=True))

    def pad(windows):
        rows = [torch.tensor(window["input_ids"]) for window in windows]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return BatchEncoding({"input_ids": ids, "attention_mask": ids > 0})

    model.device = "cpu"
    batcher = Batcher(model, pad)

    def job(token, count):
        windows = [{"input_ids": [token] * (1 + n % 3)} for n in range(count)]
        return batcher.run(windows, lambda output, _: output.logits[:, 0], 8)

    with ThreadPoolExecutor(4) as threads:
        large = threads.submit(job, 1, 400)
        wait_for(lambda: batches)
        small = [threads.submit(job, token, 3) for token in (2, 3, 13)]
        wait_for(lambda: len(batcher._jobs) == 4)
        go.set()
    assert large.result() == [1 + n % 3 for n in range(400)]
    assert (small[0].result(), small[1].result()) == ([2, 4, 6], [3, 6, 9])
    assert "unlucky" in str(small[2].exception())
    assert max(map(len, batches)) > 1 and all(batch == {1} for batch in batches[10:])


def test_metrics_are_written_as_the_client_library_writes_them(database, server, tmp_path):
    status = play(database, load_policy(write_policy(tmp_path, server(), server())), 2)
    odd = replace(status, name='a"b\\c\n', drop_ratio=float("nan"), banked=12_345_678)
    page = Exposition()
    for statuses in ([status, odd], [status, replace(odd, banked=None)], [status]):
        marks = {listed.name: repr(listed) for listed in statuses}
        page.refresh(marks, lambda names, every=statuses: [s for s in every if s.name in names])
        assert page.text() == generate_latest(PolicyCollector(statuses.copy)).decode()


def test_a_policys_mark_changes_with_its_status_alone(database, server, tmp_path, cli):
    def mark():
        with database.read() as connection:
            return views.status_hashes(connection, ["bot"])["bot"]

    loaded = load_policy(write_policy(tmp_path, server(), server(lambda _: "longer")))
    play(database, loaded, 3)
    marks = [mark(), mark()]
    for command in (["ack", "bot"], ["pause", "bot", "--for", "1h"]):
        cli(*command, "--state", database.location)
        marks.append(mark())
    assert marks[0] == marks[1] and len(set(marks)) == 3
