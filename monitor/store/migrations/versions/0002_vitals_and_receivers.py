"""A policy's vitals, and how to reach its receivers once its file is gone."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("policies", sa.Column("vitals", sa.JSON))
    op.add_column("policies", sa.Column("receivers", sa.JSON))
