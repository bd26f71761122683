"""Assertions on the API's responses."""

import io

import av

from fastad.store.database import open_index


def get_json(client, path, **parameters):
    response = client.get(f"/api/{path}", params=parameters)
    assert response.status_code == 200, response.text
    return response.json()


def list_event_ids(client, **parameters):
    return [event["id"] for event in get_json(client, "events", **parameters)["events"]]


def assert_error(response, status, text):
    assert response.status_code == status, response.text
    assert text in response.json()["detail"]
    assert "\n" not in response.json()["detail"]


def measure_video_seconds(response):
    """Assert that `response` is a video that any browser plays, and return its duration."""
    assert (response.status_code, response.headers["content-type"]) == (200, "video/mp4")
    with av.open(io.BytesIO(response.content)) as container:
        codec_context = container.streams.video[0].cctx
        assert "mp4" in container.format.name
        assert (codec_context.name, codec_context.pix_fmt) == ("h264", "yuv420p")
        return container.duration / av.time_base


def execute_sql(directory, statement, *values):
    with open_index(directory, "write") as connection:
        return connection.execute(statement, values).fetchall()
