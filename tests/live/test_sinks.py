"""Webhook and MQTT sinks: protocol details and redaction of their URLs."""

import socket
import threading
import time
import traceback
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt import client as paho

from fastad.live.sinks import MqttSink, WebhookSink, parse_retry_after
from tests.support.servers import (
    find_free_port,
    serve_webhook,
)


def test_success_after_interim_response_is_accepted():
    response = b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\n"
    with serve_webhook(lambda message: response) as webhook:
        WebhookSink(webhook.url).send("1")
    assert len(webhook.request_times) == 1


def test_parse_retry_after_accepts_seconds_and_dates():
    date = formatdate(time.time() + 600, usegmt=True)
    assert parse_retry_after(date) == pytest.approx(600, abs=30)
    headers = ["120", "9" * 500, "-1", "soon", "", formatdate(0, usegmt=True)]
    assert [*map(parse_retry_after, headers)] == [120, 3600, 0, 0, 0, 0]


@pytest.mark.parametrize("v5_response", [b"\x20\x02\x00\x01", b""], ids=["refuses", "closes"])
def test_broker_without_mqtt_5_gets_the_message(v5_response, monkeypatch):
    payloads = []

    def read_packet(connection):
        _, length = connection.recv(2, socket.MSG_WAITALL)
        return connection.recv(length, socket.MSG_WAITALL)

    def serve_broker():
        for _ in range(2):
            with listener.accept()[0] as connection:
                if read_packet(connection)[6] != 4:  # the protocol level
                    connection.sendall(v5_response)
                    continue
                connection.sendall(b"\x20\x02\x00\x00")
                publish = read_packet(connection)
                payloads.append(publish[5:])
                connection.sendall(b"\x40\x02" + publish[3:5])

    # With PySocks installed paho would use this proxy, and the stub would raise.
    monkeypatch.setattr(paho, "socks", SimpleNamespace())
    monkeypatch.setenv("mqtt_proxy", f"http://127.0.0.1:{find_free_port()}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_broker, daemon=True).start()
        MqttSink(f"mqtt://127.0.0.1:{listener.getsockname()[1]}/t").send("alert")
    assert payloads == [b"alert"]


def test_webhook_ignores_proxy_variables(monkeypatch):
    with serve_webhook() as proxy, serve_webhook() as webhook:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        monkeypatch.setenv("no_proxy", "")
        WebhookSink(webhook.url).send("1")
    assert (proxy.delivered, webhook.delivered) == ([], [1])


@given(
    st.sampled_from(["http://", "https://", "mqtt://", "http:/", "http//", ""]),
    st.sampled_from(["me:{}@host/a", "me:{}@host:81", "host/{}", "host:81/a?key={}", "host:{}"]),
    st.lists(st.sampled_from([*"@:/?#&= %[\udc80", "q", "1"]), max_size=5).map("".join),
)
def test_sink_name_and_error_contain_no_secret(scheme, template, secret):
    url = scheme + template.format(f"{secret}qq")
    try:
        sink = (MqttSink if "mqtt" in scheme else WebhookSink)(url)
        visible_text = sink.name + sink.spool_key
    except ValueError as error:
        visible_text = "".join(traceback.format_exception(error))
    if template != "host:{}" or "@" not in secret:  # which is a valid user, password and host
        assert "qq" not in visible_text
