"""The topics and payloads of Home Assistant's MQTT discovery. See docs/home-assistant.md."""

import hashlib
import json
import re
from importlib.metadata import version
from typing import Any, NamedTuple

from anyascii import anyascii

from fastad.core.alerts import Alert
from fastad.live.notifications.messages import format_event_link
from fastad.utils.text import escape_unprintable
from fastad.utils.timecodes import format_iso_time

RETAINED_SUBTOPICS = ("availability", "anomaly", "problem", "last_event", "snapshot")
_EVENT_TYPE = "anomaly"
_VERSION = version("fastad")
_MAX_SLUG_LENGTH = 48
_MAX_STATE_LENGTH = 255  # Home Assistant's limit


class Topics(NamedTuple):
    """The topics of the fastad process `instance`, under Home Assistant's `discovery_prefix`."""

    instance: str
    discovery_prefix: str

    @property
    def availability(self) -> str:
        """The topic of the process's last will."""
        return f"fastad/{self.instance}/availability"

    @property
    def birth(self) -> str:
        """The topic on which Home Assistant announces its start."""
        return f"{self.discovery_prefix}/status"

    def get_config_topic(self, slug: str) -> str:
        """Return the discovery topic of the camera `slug`."""
        return f"{self.discovery_prefix}/device/fastad_{self.instance}/{slug}/config"

    def get_camera_topic(self, slug: str, subtopic: str) -> str:
        """Return the topic `subtopic` of the camera `slug`."""
        return f"fastad/{self.instance}/{slug}/{subtopic}"


def create_slug(name: str) -> str:
    """Return a topic level for the camera `name`, which depends on nothing else.

    A name that has to be changed gets a hash as a suffix, so that distinct names stay distinct.
    """
    slug = re.sub("[^a-z0-9]+", "_", anyascii(name).lower())[:_MAX_SLUG_LENGTH].strip("_")
    if name and slug == name:
        return slug
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{slug or 'camera'}-{digest[:8]}"


def format_device_config(topics: Topics, name: str, public_url: str | None) -> str:
    """Return the discovery payload of the camera `name`: one device with all its entities."""
    slug = create_slug(name)
    device_id = f"fastad.{topics.instance}.{slug}"
    topic = {key: topics.get_camera_topic(slug, key) for key in (*RETAINED_SUBTOPICS, "event")}
    while_running = {"availability": [{"topic": topics.availability}]}
    while_watching = {
        "availability": [{"topic": topics.availability}, {"topic": topic["availability"]}],
        "availability_mode": "all",
    }
    components: dict[str, dict[str, Any]] = {
        "anomaly": {
            "platform": "binary_sensor",
            "device_class": "motion",
            "state_topic": topic["anomaly"],
            **while_watching,
        },
        "event": {
            "platform": "event",
            "event_types": [_EVENT_TYPE],
            "state_topic": topic["event"],
            **while_running,
        },
        "snapshot": {
            "platform": "image",
            "content_type": "image/jpeg",
            "image_topic": topic["snapshot"],
            **while_running,
        },
        "reason": {
            "platform": "sensor",
            "icon": "mdi:text",
            "state_topic": topic["last_event"],
            "value_template": "{{ value_json.reason }}",
            "json_attributes_topic": topic["last_event"],
            **while_running,
        },
        "problem": {
            "platform": "binary_sensor",
            "device_class": "problem",
            "entity_category": "diagnostic",
            "state_topic": topic["problem"],
            "value_template": "{{ 'ON' if value_json.cause else 'OFF' }}",
            "json_attributes_topic": topic["problem"],
            **while_running,
        },
    }
    for key, component in components.items():
        component |= {"name": key.capitalize(), "unique_id": f"{device_id}.{key}"}
    device: dict[str, Any] = {
        "identifiers": [device_id],
        "name": escape_unprintable(name),
        "manufacturer": "fastad",
        "model": "Camera",
        "sw_version": _VERSION,
    }
    if public_url:
        device["configuration_url"] = public_url
    origin = {"name": "fastad", "sw_version": _VERSION}
    return json.dumps({"device": device, "origin": origin, "components": components, "qos": 1})


def format_event(alert: Alert, camera_name: str, public_url: str | None) -> str:
    """Return the payload of the topics `event` and `last_event` for the open `alert`."""
    event = alert.event
    return json.dumps(
        {
            "event_type": _EVENT_TYPE,
            "camera": escape_unprintable(camera_name),
            "id": escape_unprintable(alert.id),
            "time": format_iso_time(alert.time),
            "reason": escape_unprintable(event.reason)[:_MAX_STATE_LENGTH],
            "cue": event.cue,
            "label": event.label,
            "score": round(float(event.score), 2),
            "url": format_event_link(public_url, alert.id),
        }
    )
