from hypothesis import given
from hypothesis import strategies as st

from steadytap_service.sessions.history import History
from steadytap_service.storage.checkpoint import Checkpoint


def point(messages):
    return Checkpoint(0, messages, False, b"")


def test_the_fallback_moves_even_if_acknowledgements_lag_behind_checkpoints():
    history = History(point(0))
    for messages in range(1, 101):
        fallback = history.next_fallback()
        history.begin_write()
        history.end_write(point(messages), fallback)
        settled = history.acknowledge(max(messages - 3, 0))
    assert 90 <= settled <= 97


@given(st.lists(st.sampled_from(["message", "reply", "ack", "begin", "commit", "succeed", "fail"]), min_size=60))
def test_memory_and_store_always_hold_a_point_that_the_client_can_resume_from(steps):
    history, stored, writing = History(point(0)), (point(0), None), None
    processed = received = forgotten = 0
    for step in steps:
        processed += step == "message"
        received += step == "reply" and received < processed
        if step == "ack":
            forgotten = max(forgotten, history.acknowledge(received) or 0)
        elif step == "begin" and not writing:
            writing = point(processed), history.next_fallback()
            history.begin_write()
        elif step in ("commit", "succeed") and writing:
            stored = writing
            if step == "succeed":
                history.end_write(*writing)
        if step in ("succeed", "fail"):
            writing = None
        for survivor in (history, History(*stored)):
            assert forgotten <= survivor.point_for(received).messages <= received
