"""The store's tables, the same in SQLite and PostgreSQL."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, ForeignKey, Integer, LargeBinary, MetaData, String, Table
from sqlalchemy.types import TypeDecorator

STORE_VERSION = 1


class _Bytes(TypeDecorator[bytes]):
    """Bytes, or whatever a damaged row holds instead: one such row must not fail a query for all."""

    impl = LargeBinary
    cache_ok = True

    def result_processor(self, dialect: Any, coltype: Any) -> None:
        return None


metadata = MetaData()

store_version = Table("store_version", metadata, Column("version", Integer, primary_key=True, autoincrement=False))

# A replica's lease covers all the sessions that name it as their owner, so renewing it is one write.
replicas = Table(
    "replicas",
    metadata,
    Column("id", String, primary_key=True),
    Column("address", String, nullable=False),
    Column("expires", Double, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("id", String, primary_key=True),
    Column("created", Double, nullable=False, index=True),
    Column("owner", String, index=True),
    # Rises with each new owner. A write names the fence that it expects, so an old owner's changes no row.
    Column("fence", BigInteger, nullable=False),
    Column("name", String, nullable=False),
    Column("summary", _Bytes, nullable=False),
    # The client that may resume, the latest checkpoint, and one that this client is known to have passed.
    Column("client", String),
    Column("latest", _Bytes, nullable=False),
    Column("fallback", _Bytes),
    # From here on, a column may be missing from an older store, and is then added. Older releases ignore it.
    # The pictures of the last stream.
    Column("pictures", _Bytes),
    Column("temporary", Boolean),
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("session", String, ForeignKey(sessions.c.id, ondelete="CASCADE"), primary_key=True),
    Column("name", String, primary_key=True),
    Column("created", Double, nullable=False),
    Column("samples", BigInteger, nullable=False),
    Column("checkpoint", _Bytes, nullable=False),
)
