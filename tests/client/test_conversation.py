"""The client's side of a resume, frame by frame."""

import json
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

from steadytap_client import Gap
from steadytap_client.conversation import Conversation
from tests.service.plain import refused

SAVE = '{"type":"save"}'
GAP_EVENT = '{"type": "gap", "input_index": 1, "output_index": 1}'


def ready(messages):
    layout = {"input": ["x"], "record": [["kernel_width", "<f4"]], "max_samples": 100}
    return json.dumps({"type": "ready", "messages": messages, "epoch": 4} | layout)


def reply(number):
    return np.float32(number).tobytes()


def message(number):
    return np.complex64(number).tobytes()


@pytest.fixture
def conversation():
    """It joined at message 10, has sent three with a gap before the second, and has two replies."""
    conversation = Conversation("ws://server")
    conversation.begin(ready(10))
    for chunk in ([1], Gap(7), [2], [3]):
        for frame in conversation.messages_of(chunk):
            conversation.submit(frame)
    assert list(conversation.outgoing()) == [message(1), '{"type":"gap","samples":7}', message(2), message(3)]
    for frame in (reply(1), GAP_EVENT, reply(2)):
        conversation.receive(frame)
    return conversation


def test_a_replay_repeats_messages_and_gaps_but_no_output_or_event(conversation):
    query = parse_qs(urlsplit(conversation.address()).query)
    assert (query["resume"], query["epoch"]) == (["12"], ["4"])
    conversation.begin(ready(11))
    assert list(conversation.outgoing()) == ['{"type":"gap","samples":7}', message(2), message(3)]
    for frame in (GAP_EVENT, reply(2), reply(3)):
        conversation.receive(frame)
    output = conversation.take_all()
    assert (output.kernel_width.tolist(), len(output.events), conversation.unanswered) == ([1, 2, 3], 1, 0)


def test_a_checkpoint_is_acknowledged_once_its_replies_are_here(conversation):
    conversation.receive('{"type": "checkpoint", "messages": 13}')
    assert list(conversation.outgoing()) == []
    conversation.receive(reply(3))
    assert list(conversation.outgoing()) == ['{"type":"ack","messages":13}']


@pytest.mark.parametrize("reached", [10, 13])
def test_a_server_outside_the_log_is_an_error(conversation, reached):
    conversation.receive('{"type": "acknowledged", "messages": 11}')
    with refused(409, "cannot resume exactly"):
        conversation.begin(ready(reached))


def test_a_save_is_asked_for_after_the_last_message_on_each_connection(conversation):
    conversation.wants_save = True
    assert (list(conversation.outgoing()), list(conversation.outgoing())) == ([SAVE], [])
    conversation.begin(ready(12))
    assert list(conversation.outgoing()) == [message(3), SAVE]
    conversation.receive(reply(3))
    assert not conversation.is_saved
    conversation.receive('{"type": "saved", "messages": 13}')
    assert (conversation.is_saved, conversation.saved_samples) == (True, 3)


def test_the_saved_count_follows_checkpoints_and_goes_back_with_the_server(conversation):
    conversation.receive('{"type": "checkpoint", "messages": 13}')
    assert (conversation.saved_samples, conversation.is_saved) == (3, False)
    conversation.begin(ready(11))
    assert (conversation.saved_samples, conversation.sent_samples) == (1, 3)
