"""`/metrics`: the cameras, receivers and storage, in Prometheus's text format."""

from collections.abc import Iterator
from datetime import datetime
from itertools import product
from typing import override

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry

from fastad.live.camera_status import CameraState
from fastad.live.watch import Watch
from fastad.serve.context import Context, ServerContext
from fastad.serve.health import Problem, list_problems

type _Family = CounterMetricFamily | GaugeMetricFamily

# Each is (name, attribute of the status, description). A name that ends in _total is a counter.
_CAMERA_METRICS = (
    ("frames_total", "frame_count", "Frames read."),
    ("dropped_frames_total", "dropped_frame_count", "Frames dropped under overload."),
    ("events_total", "event_count", "Events opened."),
    ("reconnections_total", "reconnection_count", "Recoveries from an outage."),
    ("failures_total", "failure_count", "Unexpected errors."),
    ("fps", "fps", "Frame rate of the latest frames."),
    ("last_frame_timestamp_seconds", "last_frame_time", "Unix time of the latest frame."),
)
_RECEIVER_METRICS = (
    ("queued_messages", "queued_count", "Messages that await delivery."),
    ("delivered_messages_total", "delivered_count", "Messages acknowledged."),
    ("failed_attempts_total", "failed_attempt_count", "Attempts that failed, and are retried."),
    ("dropped_messages_total", "dropped_count", "Messages dropped from a full queue."),
)
_STORAGE_METRICS = (
    ("used_bytes", "used_bytes", "Size of what the cameras have stored."),
    ("max_bytes", "max_bytes", "The setting max_size."),
    ("deleted_events_total", "deleted_event_count", "Events that retention has deleted."),
)

router = APIRouter(tags=["monitoring"])


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(context: Context) -> Response:
    """Report the metrics of the server, in Prometheus's text format."""
    registry = CollectorRegistry()
    registry.register(_ServerCollector(context))
    ProcessCollector(registry=registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _ServerCollector(Collector):
    def __init__(self, context: ServerContext) -> None:
        self._context = context

    @override
    def collect(self) -> Iterator[Metric]:
        problems = list_problems(self._context)
        family = _create_family("problem", "Whether /healthz lists the problem.", "problem")
        for problem in Problem:
            _add_sample(family, problem in problems, problem)
        yield family
        if self._context.watch:
            yield from _collect_watch_metrics(self._context.watch)


def _collect_watch_metrics(watch: Watch) -> Iterator[Metric]:
    cameras = watch.get_camera_statuses()
    family = _create_family("camera_state", "Whether the camera has the state.", "camera", "state")
    for camera, state in product(cameras, CameraState):
        _add_sample(family, camera.state == state, camera.name, state)
    yield family
    for subject, metrics, statuses in (
        ("camera", _CAMERA_METRICS, cameras),
        ("receiver", _RECEIVER_METRICS, watch.get_receiver_statuses()),
    ):
        for name, attribute, description in metrics:
            family = _create_family(f"{subject}_{name}", description, subject)
            for status in statuses:
                _add_sample(family, getattr(status, attribute), status.name)
            yield family
    storage = watch.get_storage_status()
    for name, attribute, description in _STORAGE_METRICS:
        family = _create_family(f"storage_{name}", description)
        _add_sample(family, getattr(storage, attribute))
        yield family


def _create_family(name: str, description: str, *label_names: str) -> _Family:
    family_class = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return family_class(f"fastad_{name}", description, labels=label_names)


def _add_sample(family: _Family, value: float | datetime | None, *labels: str) -> None:
    if value is not None:
        family.add_metric(labels, value.timestamp() if isinstance(value, datetime) else value)
