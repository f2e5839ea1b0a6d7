import pytest
import sqlalchemy as sql

from steadytap_service.errors import Refusal
from steadytap_service.storage.store import Row, Store
from tests.durability.system_services import Postgres

ROW = Row("one", 1, "", b"{}", None, b"state", None)


@pytest.fixture(scope="module")
def database():
    with Postgres() as running:
        yield running


def test_the_options_of_a_url_are_kept_beside_our_own(database, tmp_path):
    plain = Store(database.url, tmp_path)
    with plain._transaction() as connection:
        connection.execute(sql.text("CREATE SCHEMA radio"))
    store = Store(f"{database.url}?options=-csearch_path%3Dradio%20-cstatement_timeout%3D7000", tmp_path)
    store.insert(ROW, 0, 10)
    with store._transaction() as connection:
        assert connection.scalar(sql.text("SELECT count(*) FROM radio.sessions")) == 1
        assert connection.scalar(sql.text("SHOW statement_timeout")) == "7s"
        assert connection.scalar(sql.text("SHOW idle_in_transaction_session_timeout")) == "3s"
    assert plain.list_sessions(10, 0) == []
    for opened in (plain, store):
        opened.close()


def test_a_commit_whose_answer_is_lost_is_not_called_a_refusal(database, tmp_path):
    store = Store(database.url, tmp_path)
    sql.event.listen(store._engine, "commit", lambda connection: database.crash(), once=True)
    for status, words in ((504, "may or may not have been made"), (503, "not available")):
        with pytest.raises(Refusal, match=words) as caught:
            store.insert(ROW, 0, 10)
        assert caught.value.status == status
    database.start()
    store.close()


def test_an_older_store_gains_its_columns_and_only_abandoned_sessions_are_swept(database, tmp_path):
    older = Store(database.url, tmp_path)
    older.insert(ROW._replace(key="lasting", name="Bench 100%"), 0, 10)
    with older._transaction() as connection:
        connection.execute(sql.text("ALTER TABLE sessions DROP COLUMN pictures, DROP COLUMN temporary"))
    older.close()
    store = Store(database.url, tmp_path)
    for key, created in (("held", 0), ("abandoned", 0), ("new", 2)):
        store.insert(ROW._replace(key=key), created, 10, temporary=True)
    store.renew("here", 600)
    store.take("held")
    store.delete_abandoned(before=1)
    assert {row.id for row in store.list_sessions(10, 0)} - {ROW.key} == {"lasting", "held", "new"}
    assert [row.id for row in store.list_sessions(10, 0, "% bench")] == ["lasting"]
    store.close()
