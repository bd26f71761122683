"""MQTT clients. They have their own module because paho-mqtt is an optional dependency."""

import threading
from contextlib import contextmanager

from paho.mqtt import client as mqtt
from paho.mqtt import publish


@contextmanager
def subscribe_mqtt(port):
    """Yield a list that collects the (topic, payload) of each message on the broker at `port`."""
    received, subscribed_event = [], threading.Event()
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_message = lambda client, data, message: received.append(
        (message.topic, message.payload)
    )
    client.on_subscribe = lambda *_: subscribed_event.set()
    client.connect("127.0.0.1", port)
    client.subscribe("#", 1)
    client.loop_start()
    assert subscribed_event.wait(20)
    try:
        yield received
    finally:
        client.disconnect()
        client.loop_stop()


def publish_mqtt(port, topic, payload):
    publish.single(topic, payload, qos=1, hostname="127.0.0.1", port=port)
