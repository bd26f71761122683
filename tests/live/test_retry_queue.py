"""`RetryQueue`: ordering, backoff, deferral and the spool."""

import json
import math
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastad.live import retry_queue as retry_queue_module
from fastad.live import sinks
from fastad.live.retry_queue import RetryQueue
from fastad.live.sinks import DeliveryError, MqttSink, WebhookSink
from fastad.live.spool import Spool
from tests.support.live_sources import get_notice_texts
from tests.support.mqtt_client import subscribe_mqtt
from tests.support.servers import (
    create_mqtt_broker,
    serve_webhook,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("short_backoff")


@contextmanager
def open_retry_queue(sink, directory, messages=()):
    """Yield a started `RetryQueue` and the list of its notices."""
    notices = []
    retry_queue = RetryQueue(sink, Spool(directory), notices.append, notices.append)
    for message in messages:
        retry_queue.put(json.dumps(message))
    retry_queue.start()
    try:
        yield retry_queue, notices
    finally:
        retry_queue.close(lambda: 0)


@pytest.mark.parametrize(
    "response",
    [
        *(301, 401, 404, 408, 429, 500, 503, b"", b"not HTTP\r\n\r\n"),
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 503 Unavailable\r\n\r\n",
        b"HTTP/1.1 102 Processing\r\n\r\n",
    ],
)
def test_transient_failure_is_retried_in_order(response, tmp_path):
    responses = [response]
    with (
        serve_webhook(lambda message: responses.pop() if responses else 204) as webhook,
        open_retry_queue(WebhookSink(webhook.url), tmp_path, range(3)),
    ):
        wait_until(lambda: not any(tmp_path.iterdir()))
    assert webhook.delivered == [0, 1, 2]


@pytest.mark.parametrize("response", [400, 500, 503, b""])
@pytest.mark.parametrize("failing_messages", [{0}, {0, 1, 2, 5}])
def test_failing_messages_do_not_block_others(response, failing_messages, tmp_path):
    expected = sorted({*range(7)} - failing_messages)
    with (
        serve_webhook(lambda message: response if message in failing_messages else 204) as webhook,
        open_retry_queue(WebhookSink(webhook.url), tmp_path, range(6)) as (retry_queue, _),
    ):
        wait_until(lambda: len(webhook.delivered) == len(expected) - 1)
        retry_queue.put("6")
        wait_until(lambda: len(list(tmp_path.iterdir())) == len(failing_messages))
    assert sorted(webhook.delivered) == expected
    assert {json.loads(path.read_text()) for path in tmp_path.iterdir()} == failing_messages


def test_deferred_message_is_delivered_later(tmp_path):
    with serve_webhook() as webhook:
        webhook.get_response = lambda message: (
            500 if message == 0 and not webhook.delivered else 204
        )
        with open_retry_queue(WebhookSink(webhook.url), tmp_path, range(3)):
            wait_until(lambda: len(webhook.delivered) == 3)
    assert webhook.delivered == [1, 2, 0]


def test_retry_after_also_delays_new_messages(tmp_path, monkeypatch):
    monkeypatch.setattr(retry_queue_module, "_NEW_MESSAGE_DELAY_SECONDS", 0)
    responses = [b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\n\r\n"]
    with (
        serve_webhook(lambda message: responses.pop() if responses else 204) as webhook,
        open_retry_queue(WebhookSink(webhook.url), tmp_path, [0]) as (retry_queue, notices),
    ):
        wait_until(lambda: notices)
        retry_queue.put("1")
        wait_until(lambda: webhook.delivered == [0, 1])
    assert webhook.request_times[1] - webhook.request_times[0] >= 1


class ScriptedSink:
    """Raises a DeliveryError per truthy item of `errors`, last first, then accepts everything."""

    name = "scripted"

    def __init__(self, errors):
        self.errors, self.delivered = errors, []

    def check_connection(self):
        pass

    def send(self, payload, picture=None):
        if self.errors and (max_attempts := self.errors.pop()):
            raise DeliveryError("failure", max_attempts)
        self.delivered.append(json.loads(payload))


@given(st.lists(st.sampled_from([None, 1, 3, math.inf]), max_size=8))
def test_no_sequence_of_failures_loses_a_message(tmp_path_factory, errors):
    directory, sink = tmp_path_factory.mktemp("spool"), ScriptedSink(errors)
    with open_retry_queue(sink, directory, range(5)):
        wait_until(lambda: sink.delivered)
    spooled = [json.loads(path.read_text()) for path in directory.iterdir()]
    assert {*spooled, *sink.delivered} == {*range(5)}


def test_long_backlog_survives_a_restart_in_order(tmp_path):
    with open_retry_queue(ScriptedSink([math.inf] * 10**5), tmp_path, range(1200)):
        pass
    with open_retry_queue(sink := ScriptedSink([]), tmp_path, [1200]):
        wait_until(lambda: len(sink.delivered) > 1200)
    assert sink.delivered == [*range(1201)]


def test_corrupt_spool_file_is_reported_once(tmp_path):
    Spool(tmp_path).write_message('{"trunc')
    for expected_count in (1, 0):
        with open_retry_queue(sink := ScriptedSink([]), tmp_path, [1]) as (_, notices):
            wait_until(lambda: sink.delivered == [1] and not any(tmp_path.glob("*.json")))
        assert len(get_notice_texts(notices, "error")) == expected_count


@pytest.mark.slow
def test_mqtt_messages_survive_broker_stall_and_crash(tmp_path, monkeypatch):
    monkeypatch.setattr(sinks, "TIMEOUT_SECONDS", 0.5)
    with (
        create_mqtt_broker(tmp_path) as broker,
        open_retry_queue(
            MqttSink(f"mqtt://127.0.0.1:{broker.port}"), tmp_path / "spool"
        ) as queue_and_notices,
    ):
        retry_queue, notices = queue_and_notices
        with subscribe_mqtt(broker.port) as received:
            broker.suspend()
            retry_queue.put("0")
            wait_until(lambda: notices)
            broker.resume()
            wait_until(lambda: ("fastad/events", b"0") in received and len(notices) > 1)
        broker.kill()
        # The backoff leaves time to subscribe before the retry.
        monkeypatch.setattr(retry_queue_module, "get_next_backoff", lambda delay: 2)
        notices.clear()
        retry_queue.put("1")
        wait_until(lambda: notices)
        broker.start()
        with subscribe_mqtt(broker.port) as received:
            retry_queue.put("2")
            wait_until(lambda: [payload for _, payload in received] == [b"1", b"2"])
    assert "Connection refused" in notices[0].text
