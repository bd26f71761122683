"""Helpers for tests of video discovery."""

from cade.extraction.discovery import list_labeled_videos


def list_annotations_and_notes(*inputs):
    videos = list_labeled_videos(inputs, (diagnostics := []).append)
    return [
        (video.annotation.scene, video.annotation.label, video.annotation.is_test)
        for video in videos
    ], [str(diagnostic) for diagnostic in diagnostics]


def create_placeholder_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(b"x")
