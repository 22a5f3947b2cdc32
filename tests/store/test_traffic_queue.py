"""These tests cover the traffic queue: its limits, its memory of ids, and its privacy."""

from contextlib import closing
from dataclasses import replace

import pytest
import sqlalchemy as sa

from monitor.domain.traffic import TooLarge
from monitor.rounds.sources.traffic import SEALED
from monitor.store import queue, retention, schema, transfer
from monitor.store.database import Database
from monitor.traffic.packing import unpack
from tests.support.traffic import LENGTH, THUMBS, Feed, both, row, rows

pytestmark = pytest.mark.both_stores

SMALL = {"retention": {"pairs": 1000}}
PRIVATE = {"privacy": {"text_in_store": False}}


def readable(database):
    """Return the store's contents, with the queue's bodies unpacked where that takes no secret."""
    with database.read() as connection:
        tables = [
            connection.execute(table.select()).all() for table in schema.metadata.sorted_tables
        ]
        bodies = connection.execute(sa.select(*schema.traffic_batches.c["body", "sealed"])).all()
        key = queue.read(connection, "bot").key
    return repr([tables, [unpack(body, sealed, key, None) for body, sealed in bodies]])


def test_a_duplicate_changes_nothing_also_within_one_request(fed):
    feed = fed("canary")
    first = row(id="x", thumbs=1)
    assert feed.post([first, row(id="x", thumbs=0), row("candidate", id="x")]) == (2, 1)
    assert feed.post([row(id="x", thumbs=0)]) == (0, 1)
    feed.rounds()
    assert [pair.scores["thumbs"] for pair in feed.pairs()] == [(1, 1)]
    assert fed("canary", name="other").post([first]) == (1, 0)


def test_a_full_queue_refuses_a_whole_request_until_a_round_has_made_room(fed):
    feed = fed("canary", **SMALL)
    feed.post(first := both(990))
    with pytest.raises(queue.QueueFull, match="1,980 rows, of 2,000"):
        feed.post(more := both(11))
    assert feed.post(first) == (0, 1980)
    with pytest.raises(TooLarge, match=r"retention\.pairs"):
        feed.post(both(1001))
    feed.rounds()
    assert feed.post(more) == (22, 0)


def test_the_queue_has_a_limit_in_bytes_too(fed, monkeypatch):
    monkeypatch.setattr(queue, "BYTES_PER_ROW", 1)
    feed = fed("canary", **SMALL)
    feed.post(both(400))
    with pytest.raises(queue.QueueFull):
        feed.post(both(1))
    feed.rounds()
    assert feed.post(both(1)) == (2, 0)


def test_rows_that_no_round_has_taken_expire(fed):
    feed = fed("canary", retention={"age": "1h"})
    feed.post(both(3))
    feed.now += 3601
    assert feed.rounds().epoch.pairs == 0 and feed.count("left_over") == 6


def test_a_row_whose_id_is_forgotten_is_still_not_used_twice(fed, monkeypatch):
    monkeypatch.setattr(queue, "REMEMBERED", 0.1)
    feed, sent = fed("canary", **SMALL), []
    for _ in range(4):
        feed.post(posted := both(50, at=feed.now) + rows(1, at=feed.now + 1))
        sent.append(posted[:100])
        feed.rounds(3)
    with feed.database.write("bot") as connection:
        while retention.prune(connection, "bot", 0, 1000):
            pass
        assert connection.scalar(sa.select(sa.func.count()).select_from(schema.traffic_ids)) == 0
    for posted in sent:
        feed.post(posted)
    assert feed.rounds(3).epoch.pairs == 200 and feed.count("late") == 400


def test_units_are_stored_as_hashes_that_differ_between_policies(fed):
    found = []
    for name in ("bot", "other"):
        feed = fed("canary", name=name)
        feed.post([row(unit="ann@example.com"), row("candidate", unit="bo@example.com")])
        assert "@example" not in readable(feed.database)
        feed.rounds()
        with feed.database.read() as connection:
            found = connection.scalars(sa.select(schema.traffic_units.c.unit)).all()
    assert len(set(found)) == 4 and "@example" not in readable(feed.database)


@pytest.mark.parametrize("behavior", [THUMBS, LENGTH], ids=["stripped", "sealed"])
def test_private_text_cannot_be_read_in_the_queue(fed, behavior):
    feed = fed("canary", [behavior], **PRIVATE)
    texts = {"prompt": "secret", "reply": "secret", "generation": {"system": "secret"}}
    feed.post([*both(5, **texts), row(error="secret")])
    assert "secret" not in readable(feed.database)
    assert feed.rounds().epoch.pairs >= 4 and "secret" not in readable(feed.database)
    fed("canary", [behavior]).post(both(1, **texts))
    assert "secret" in readable(feed.database)


def test_rows_that_were_sealed_with_another_token_are_left_over(fed):
    feed = fed("canary", [LENGTH], **PRIVATE)
    feed.post(both(5))
    feed.loaded = replace(feed.loaded, queue_secret="rotated")
    assert feed.rounds().last_error == SEALED and feed.count("left_over") == 10


def test_a_copy_of_the_state_has_the_queue_and_knows_its_ids(fed, tmp_path):
    feed = fed("canary")
    feed.post(posted := both(5))
    with closing(Database(tmp_path / "copy")) as copy:
        transfer.copy(feed.database, copy)
        moved = Feed(copy, feed.loaded)
        assert moved.post(posted) == (0, 10) and moved.rounds().epoch.pairs == 5


def test_a_policy_that_no_longer_takes_traffic_loses_its_queue(fed, staged):
    feed = fed("canary")
    feed.post(both(5, prompt="secret"))
    assert staged().status.traffic is None and "secret" not in readable(feed.database)
