"""This module defines the tables. A change here needs a migration in `migrations/versions`."""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()
_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _table_by_policy(name: str, *columns: sa.schema.SchemaItem, **options: Any) -> sa.Table:
    policy = sa.Column("policy", sa.Text, primary_key=True)
    return sa.Table(name, metadata, policy, *columns, **options)


policies = sa.Table(
    "policies",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("routes", sa.JSON, nullable=False),
    sa.Column("empty_rounds", sa.Integer, nullable=False),
    sa.Column("last_round_at", sa.Double),
    sa.Column("last_error", sa.Text),
    sa.Column("totals", sa.JSON, nullable=False),
    sa.Column("limits", sa.JSON, nullable=False),
    sa.Column("spend", sa.JSON, nullable=False),
    sa.Column("idle", sa.Text),
    sa.Column("banked", sa.BigInteger),
    sa.Column("paused_until", sa.Double),
    sa.Column("drop_ratio", sa.Double, nullable=False, default=0.0),
    sa.Column("recent", sa.JSON, nullable=False, default={}),
    sa.Column("vitals", sa.JSON),
    # This says how to reach each route once the policy's file is gone. It is null in format 0001.
    sa.Column("receivers", sa.JSON),
    sa.Column("versions", sa.JSON(none_as_null=True)),
    # This names all topics that the policy has had, in the order of their numbers.
    sa.Column("topics", sa.JSON(none_as_null=True)),
)

epochs = _table_by_policy(
    "epochs",
    sa.Column("epoch", sa.Integer, primary_key=True),
    sa.Column("fingerprint", sa.JSON, nullable=False),
    sa.Column("settings", sa.JSON, nullable=False),
    sa.Column("seed", sa.BigInteger, nullable=False),
    sa.Column("alpha", sa.Double, nullable=False),
    sa.Column("rounds", sa.Integer, nullable=False),
    sa.Column("pairs", sa.BigInteger, nullable=False),
    sa.Column("behaviors", sa.JSON, nullable=False),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("start_reason", sa.Text, nullable=False),
    sa.Column("ended_at", sa.Double),
)

# Each row has the witnesses and the wealth of a policy's current epoch.
test_states = _table_by_policy("test_states", sa.Column("state", sa.LargeBinary, nullable=False))

# Each row has the wealth after a round. The key is what makes a round commit once.
rounds = _table_by_policy(
    "rounds",
    sa.Column("epoch", sa.Integer, primary_key=True),
    sa.Column("round", sa.Integer, primary_key=True),
    sa.Column("finished_at", sa.Double, nullable=False),
    sa.Column("pairs", sa.BigInteger, nullable=False),
    sa.Column("seen", sa.JSON, nullable=False),
    sa.Column("log_wealth", sa.JSON, nullable=False),
    sa.Column("evidence", sa.Boolean, nullable=False, default=False),
    sa.Column("sensitivity", sa.JSON(none_as_null=True)),
)

prompts = _table_by_policy(
    "prompts",
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("body", sa.JSON, nullable=False),
)

pairs = _table_by_policy(
    "pairs",
    sa.Column("epoch", sa.Integer, primary_key=True),
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("round", sa.Integer, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    # Retention spares a pair that is part of an incident.
    sa.Column("evidence", sa.Boolean, nullable=False, default=False),
    sa.Column("prompt", sa.Text, nullable=False),
    sa.Column("scores", sa.JSON, nullable=False),
    sa.Column("reference", sa.JSON, nullable=False),
    sa.Column("candidate", sa.JSON, nullable=False),
    sa.Column("drawn_from", sa.Text),
    sa.Column("fed", sa.JSON(none_as_null=True)),
    # Traffic's prompts do not come again, so its pairs have them here, and `prompt` is empty.
    sa.Column("asked", sa.JSON(none_as_null=True)),
    sa.Column("candidate_asked", sa.JSON(none_as_null=True)),
    # This is when a row of traffic began. `at` is the time of its round.
    sa.Column("asked_at", sa.Double),
)

# Each row has the fields of a `Queue`.
traffic_queues = _table_by_policy(
    "traffic_queues",
    sa.Column("key", sa.LargeBinary, nullable=False),
    sa.Column("received", sa.BigInteger, nullable=False),
    sa.Column("rows", sa.BigInteger, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("closed", sa.Double, nullable=False),
    sa.Column("share", sa.Double, nullable=False),
    sa.Column("forgotten", sa.Double, nullable=False),
    sa.Column("stream", sa.JSON(none_as_null=True)),
)

# `number` counts the rows that came before a batch, and `tickets` has its queued rows' headers.
traffic_batches = _table_by_policy(
    "traffic_batches",
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("earliest", sa.Double, nullable=False),
    sa.Column("rows", sa.Integer, nullable=False),
    sa.Column("size", sa.Integer, nullable=False),
    sa.Column("tickets", sa.Text, nullable=False),
    sa.Column("sealed", sa.Boolean, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Index("ix_traffic_batches_earliest", "policy", "earliest"),
)

# Each row is a `row_ids.KnownRow`. Its `id` ends with its side.
traffic_ids = _table_by_policy(
    "traffic_ids",
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("variant", sa.Text, primary_key=True),
    sa.Column("batch", sa.BigInteger, nullable=False),
    sa.Column("latest", sa.Double, nullable=False),
    sa.Column("unused", sa.Text),
    sa.Index("ix_traffic_ids_batch", "policy", "batch"),
    sqlite_with_rowid=False,
)

# This counts each unit's rows in the current period, under a hash of the unit for each view.
# Storage format 0005 has no counts, and one hash for all views.
traffic_units = _table_by_policy(
    "traffic_units",
    sa.Column("unit", sa.Text, primary_key=True),
    sa.Column("rows", sa.Integer),
    sqlite_with_rowid=False,
)

# Each row is a `traces.StoredTrace`.
traffic_traces = _table_by_policy(
    "traffic_traces",
    sa.Column("trace", sa.Text, primary_key=True),
    sa.Column("due", sa.Double, nullable=False),
    sa.Column("waiting", sa.Boolean, nullable=False),
    sa.Column("sealed", sa.Boolean, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Index("ix_traffic_traces_due", "policy", "waiting", "due"),
)

# These scores came apart from the row that has their `key` among the `traffic_ids`.
traffic_scores = _table_by_policy(
    "traffic_scores",
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("scores", sa.JSON, nullable=False),
)

# The columns are those of a `stretches.Stretch`. `setting` has the lag that they were made for.
traffic_stretches = _table_by_policy(
    "traffic_stretches",
    sa.Column("number", sa.BigInteger, primary_key=True),
    sa.Column("setting", sa.Text, nullable=False),
    sa.Column("first", sa.Double, nullable=False),
    sa.Column("rate", sa.Double, nullable=False),
    sa.Column("offered", sa.BigInteger, nullable=False),
    sa.Column("kept", sa.Integer, nullable=False),
    sa.Column("touched", sa.Double, nullable=False),
)

# `body` is packed as rows are, and `traffic/topics.py` says what it holds.
traffic_topics = _table_by_policy(
    "traffic_topics",
    sa.Column("count", sa.Integer, nullable=False),
    sa.Column("learning_since", sa.Double),
    sa.Column("sealed", sa.Boolean, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
)

# `members` is a `groups.Members`, as a list.
groupings = _table_by_policy(
    "groupings",
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("members", sa.JSON, nullable=False),
)

# These are the `HashedPrompts` of the current epoch's behaviors, and of its open tests.
prompt_sets = _table_by_policy(
    "prompt_sets",
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("record", sa.JSON, nullable=False),
)

histories = _table_by_policy(
    "histories",
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("state", sa.LargeBinary, nullable=False),
)

# The ids of unused references are the order in which they were drawn.
bank = sa.Table(
    "bank",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("prompt", sa.JSON, nullable=False),
    sa.Column("reply", sa.JSON, nullable=False),
    sa.Column("request", sa.Text),
    sa.Index("ix_bank_source", "source", "id", "at"),
    sqlite_autoincrement=True,
)

# Each row has a recording's size when it was made, and the rest of its `Baseline`.
baselines = sa.Table(
    "baselines",
    metadata,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("family", sa.Text),
    sa.Column("requests", sa.JSON(none_as_null=True)),
)

alerts = sa.Table(
    "alerts",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("policy", sa.Text, nullable=False, index=True),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("behavior", sa.Text),
    sa.Column("severity", sa.Text, nullable=False),
    sa.Column("summary", sa.Text, nullable=False),
    sa.Column("fired_at", sa.Double, nullable=False),
    sa.Column("evidence", sa.JSON, nullable=False),
    sa.Column("resolved_at", sa.Double, index=True),
    sa.Column("reason", sa.Text),
)

# Each row is an `IncidentRecord`.
incidents = _table_by_policy(
    "incidents",
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("record", sa.JSON, nullable=False),
    sa.Column("groups", sa.JSON, nullable=False),
    sa.Column("scores", sa.LargeBinary, nullable=False),
)

actions = sa.Table(
    "actions",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("policy", sa.Text, nullable=False, index=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("note", sa.Text, nullable=False),
    sa.Column("until", sa.Double),
    sqlite_autoincrement=True,
)

# The one row has the scale of a fleet-wide alpha, and how many epochs have taken a share.
fleet = sa.Table(
    "fleet",
    metadata,
    sa.Column("scale", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("taken", sa.BigInteger, nullable=False),
)

# Each row has what the diagnosis tools found about an epoch's shift.
diagnoses = _table_by_policy(
    "diagnoses",
    sa.Column("epoch", sa.Integer, primary_key=True),
    sa.Column("result", sa.JSON, nullable=False),
)

# This is the outbox. `outcome` is pending, delivered, rejected or unrouted.
deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("alert", sa.Text, nullable=False, index=True),
    sa.Column("policy", sa.Text, nullable=False),
    sa.Column("route", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False, index=True),
    sqlite_autoincrement=True,
)
