"""Sessions on disk: SQLite for one server, PostgreSQL for replicas. Every call blocks, and is one transaction."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, SQLAlchemyError
from sqlalchemy.schema import CreateColumn

from steadytap_service.errors import OwnedElsewhere, Refusal, no_session, outcome_unknown
from steadytap_service.storage.reserve import Reserve
from steadytap_service.storage.schema import STORE_VERSION, metadata, replicas, sessions, snapshots, store_version

# Leases follow the database's clock, so that replicas need not agree on the time.
_NOW = sql.extract("epoch", sql.func.clock_timestamp())
_SCHEMA_LOCK = 0x57EAD7
# SQLite's names, the second for an index file that cannot grow, and PostgreSQL's code.
_DISK_FULL = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "53100")
# Some builds overwrite all that is deleted, which takes as much free space as it gives back.
_CHEAP_DELETES = "secure_delete=FAST"
_SAVE = sessions.update().where(sessions.c.id == sql.bindparam("key"), sessions.c.fence == sql.bindparam("held"))


class Row(NamedTuple):
    """What a save writes, if the session's fence is still `held`."""

    key: str
    held: int
    name: str
    summary: bytes
    client: str | None
    latest: bytes
    fallback: bytes | None
    pictures: bytes | None = None


def _prepare_sqlite(connection: Any, record: object) -> None:
    for pragma in (
        "journal_mode=WAL",
        "synchronous=FULL",
        "foreign_keys=ON",
        "journal_size_limit=16777216",
        _CHEAP_DELETES,
    ):
        connection.execute(f"PRAGMA {pragma}")
    # SQLite's own knows only ASCII.
    connection.create_function("lower", 1, lambda text: str(text).lower(), deterministic=True)


def _add_missing_columns(connection: sql.Connection) -> None:
    present = {column["name"] for column in sql.inspect(connection).get_columns(sessions.name)}
    for column in sessions.c:
        if column.name not in present:
            definition = CreateColumn(column).compile(connection)
            connection.execute(sql.text(f"ALTER TABLE {sessions.name} ADD COLUMN {definition}"))


def _connect(url: str | None, folder: Path) -> sql.Engine:
    if url is None:
        location = sql.URL.create("sqlite", database=str(folder / "sessions.sqlite"))
        # SQLite takes one writer at a time, and its own waiting is by sleep and retry.
        engine = sql.create_engine(location, pool_size=1, max_overflow=0)
        sql.event.listen(engine, "connect", _prepare_sqlite)
        return engine
    if not url.startswith(("postgresql:", "postgres:", "postgresql+psycopg:")):
        raise Refusal(500, "database_url must start with postgresql://; leave it out to use SQLite")
    # A replica that is paused inside a transaction must not keep its rows locked.
    timeouts = "-c idle_in_transaction_session_timeout=3000 -c statement_timeout=10000"
    try:
        location = sql.make_url(url).set(drivername="postgresql+psycopg")
        # The user's own parameters win. Among options, the last one does.
        given = location.normalized_query.get("options", [os.environ.get("PGOPTIONS", "")])
        query = {"connect_timeout": "3", "tcp_user_timeout": "10000", **location.query}
        location = location.set(query=query | {"options": " ".join([timeouts, *given])})
        return sql.create_engine(location, pool_pre_ping=True)
    except (ArgumentError, ValueError):
        raise Refusal(500, "database_url must have the form postgresql://user:password@host:port/name") from None
    except ImportError:
        raise Refusal(500, "PostgreSQL needs its driver: install Steadytap with the extra [postgres]") from None


class Store:
    def __init__(self, url: str | None, folder: Path) -> None:
        #: Whether other servers use it too. A SQLite store has one, which needs no leases.
        self.shared = url is not None
        self._engine = _connect(url, folder)
        self._replica = uuid4().hex
        self._reserve = None if self.shared else Reserve(folder / "reserve")
        with self._transaction() as connection:
            if self.shared:
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            known = sql.inspect(connection).has_table(store_version.name)
            version = connection.scalar(sql.select(store_version.c.version)) if known else None
            if version is None:
                metadata.create_all(connection)
                connection.execute(store_version.insert().values(version=STORE_VERSION))
            elif version != STORE_VERSION:
                raise Refusal(
                    500,
                    f"the store has version {version}, and this release reads {STORE_VERSION}; upgrade Steadytap",
                )
            _add_missing_columns(connection)

        if self._reserve:
            self._reserve.fill()

    @contextmanager
    def _transaction(self, *, is_change: bool = False) -> Iterator[sql.Connection]:
        """`is_change` marks one whose outcome a user is told."""
        committing = False
        try:
            with self._engine.begin() as connection:
                yield connection
                committing = True
        except SQLAlchemyError as error:
            origin = error.orig if isinstance(error, DBAPIError) else error
            cause = str(origin).partition("\n")[0]
            if (getattr(origin, "sqlite_errorname", None) or getattr(origin, "sqlstate", None)) in _DISK_FULL:
                raise Refusal(507, f"the store's disk is full, so nothing was changed ({cause})") from None
            if committing and is_change:
                raise outcome_unknown(f"the store failed while it committed ({cause})") from None
            raise Refusal(503, f"the store is not available: {cause}") from None

    def _remove(self, statement: sql.Delete) -> bool:
        """Returns whether there was such a row. This must work on a full disk, since it is how a user makes room."""
        while True:
            try:
                with self._transaction(is_change=True) as connection:
                    return connection.execute(statement).rowcount > 0
            except Refusal as refusal:
                if refusal.status != 507 or not (self._reserve and self._reserve.give_some()):
                    raise

    def close(self) -> None:
        """Let go of all sessions at once, so that no other replica has to wait for the lease."""
        if self.shared:
            with self._transaction() as connection:
                connection.execute(replicas.delete().where(replicas.c.id == self._replica))
        self._engine.dispose()

    def ping(self) -> None:
        with self._transaction() as connection:
            connection.execute(sql.select(store_version))

    def renew(self, address: str, seconds: float) -> dict[str, int]:
        """Extend this replica's lease. Returns the fence of each session that it still holds."""
        with self._transaction() as connection:
            connection.execute(
                replicas.delete().where((replicas.c.id == self._replica) | (replicas.c.expires < _NOW - 3600))
            )
            connection.execute(replicas.insert().values(id=self._replica, address=address, expires=_NOW + seconds))
            held = sql.select(sessions.c.id, sessions.c.fence).where(sessions.c.owner == self._replica)
            return {row.id: row.fence for row in connection.execute(held)}

    def insert(self, row: Row, created: float, limit: int, temporary: bool = False) -> None:
        values = {name: value for name, value in row._asdict().items() if name in sessions.c} | {"temporary": temporary}
        with self._transaction(is_change=True) as connection:
            if (connection.scalar(sql.select(sql.func.count()).select_from(sessions)) or 0) >= limit:
                raise Refusal(429, f"the server has its limit of {limit} sessions; delete some")
            try:
                connection.execute(sessions.insert().values(id=row.key, fence=row.held, created=created, **values))
            except IntegrityError:
                raise Refusal(409, f"a session {row.key!r} already exists") from None
        if self._reserve:
            self._reserve.fill()

    def take(self, key: str) -> tuple[Row, float]:
        """Become the owner of a session, unless a live replica is. Returns its row, and when it was made."""
        holder = sql.select(replicas.c.address).where(
            replicas.c.id == sessions.c.owner, replicas.c.id != self._replica, replicas.c.expires > _NOW
        )
        with self._transaction() as connection:
            query = sql.select(sessions).where(sessions.c.id == key).with_for_update()
            if (found := connection.execute(query).first()) is None:
                raise no_session(key)
            fence = found.fence
            if self.shared:
                if address := connection.scalar(holder.where(sessions.c.id == key)):
                    raise OwnedElsewhere(address)
                fence += 1
                connection.execute(
                    sessions.update().where(sessions.c.id == key).values(owner=self._replica, fence=fence)
                )
        return Row(key, fence, *(getattr(found, name) for name in Row._fields[2:])), found.created

    def release(self, key: str, fence: int) -> None:
        if self.shared:
            with self._transaction() as connection:
                connection.execute(_SAVE, {"key": key, "held": fence, "owner": None})

    def save(self, rows: Sequence[Row]) -> set[str]:
        """Write rows in one transaction. Returns the sessions that have gone to another owner."""
        with self._transaction(is_change=True) as connection:
            if connection.execute(_SAVE, [row._asdict() for row in rows]).rowcount == len(rows):
                return set()
            query = sql.select(sessions.c.id, sessions.c.fence).where(sessions.c.id.in_([row.key for row in rows]))
            fences = {found.id: found.fence for found in connection.execute(query)}
        return {row.key for row in rows if fences.get(row.key) != row.held}

    def delete(self, key: str, fence: int) -> bool:
        return self._remove(sessions.delete().where(sessions.c.id == key, sessions.c.fence == fence))

    def delete_abandoned(self, before: float) -> None:
        """Of the temporary sessions that were made before this time, those that no live replica holds."""
        abandoned = sessions.delete().where(sessions.c.temporary, sessions.c.created < before)
        is_held = sql.exists().where(replicas.c.id == sessions.c.owner, replicas.c.expires > _NOW)
        self._remove(abandoned.where(~is_held) if self.shared else abandoned)

    def list_sessions(self, limit: int, offset: int, search: str = "") -> Sequence[Any]:
        """Each word of `search` must be in the name or the id."""
        query = sql.select(sessions.c.id, sessions.c.name, sessions.c.created, sessions.c.summary)
        for word in search.split():
            query = query.where((sessions.c.name + " " + sessions.c.id).icontains(word, autoescape=True))
        with self._transaction() as connection:
            return connection.execute(
                query.order_by(sessions.c.created.desc(), sessions.c.id).limit(limit).offset(offset)
            ).all()

    def save_snapshot(self, key: str, name: str, samples: int, checkpoint: bytes, limit: int) -> dict[str, Any]:
        entry = {"name": name, "created": time.time(), "samples": samples}
        with self._transaction(is_change=True) as connection:
            if connection.scalar(sql.select(sql.func.count()).where(_named(key, name))):
                raise Refusal(409, f"the session already has a snapshot {name!r}; delete it, or choose another name")
            if (connection.scalar(sql.select(sql.func.count()).where(snapshots.c.session == key)) or 0) >= limit:
                raise Refusal(429, f"the session has its limit of {limit} snapshots; delete some")
            connection.execute(snapshots.insert().values(session=key, checkpoint=checkpoint, **entry))
        return entry

    def list_snapshots(self, key: str) -> list[dict[str, Any]]:
        query = sql.select(snapshots.c.name, snapshots.c.created, snapshots.c.samples).where(snapshots.c.session == key)
        with self._transaction() as connection:
            return [row._asdict() for row in connection.execute(query.order_by(snapshots.c.created))]

    def read_snapshot(self, key: str, name: str) -> bytes:
        with self._transaction() as connection:
            checkpoint: bytes | None = connection.scalar(sql.select(snapshots.c.checkpoint).where(_named(key, name)))
        if checkpoint is None:
            raise _no_snapshot(name)
        return checkpoint

    def delete_snapshot(self, key: str, name: str) -> None:
        if not self._remove(snapshots.delete().where(_named(key, name))):
            raise _no_snapshot(name)


def _named(key: str, name: str) -> sql.ColumnElement[bool]:
    return (snapshots.c.session == key) & (snapshots.c.name == name)


def _no_snapshot(name: str) -> Refusal:
    return Refusal(404, f"the session has no snapshot {name!r}")
