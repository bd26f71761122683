"""Plots of a run. They avoid pyplot, so need no display and share no global state."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cade.data.dataset import DatasetVideo
from cade.training.metrics import Metrics
from fastad.extension.utils import atomic_write

_MAX_TICK_COUNT = 20
_LEGEND_LABELS = {
    "auc": "all frames",
    "auc_abnormal": "frames of abnormal videos",
    "auc_videos": "videos",
}


def write_plots(
    output_directory: Path,
    title: str,
    stages: list[Metrics],
    scores: Mapping[DatasetVideo, np.ndarray],
) -> None:
    """Write scores.png, auc_by_stage.png and forgetting.png, omitting any without data.

    Args:
        output_directory: The run directory.
        title: Title of every figure.
        stages: Metrics after each domain.
        scores: Scores of shape (frames,) for each test video to plot.
    """
    figures = {"scores": _plot_frame_scores(scores)} if scores else {}
    if any(stages[-1][key] is not None for key in _LEGEND_LABELS):
        figures |= {
            "auc_by_stage": _plot_auc_by_stage(stages),
            "forgetting": _plot_auc_matrix(stages),
        }
    for name, figure in figures.items():
        figure.suptitle(title)
        with atomic_write(output_directory / f"{name}.png") as file:
            figure.savefig(file, format="png", dpi=110)


def _plot_frame_scores(scores: Mapping[DatasetVideo, np.ndarray]) -> Figure:
    figure = Figure((8, 0.8 + 2 * len(scores)), layout="constrained")
    for subplot_number, (video, values) in enumerate(scores.items(), 1):
        assert video.frame_labels is not None
        axes = figure.add_subplot(len(scores), 1, subplot_number)
        frame_numbers = np.arange(1, len(values) + 1)
        axes.fill_between(
            frame_numbers, video.frame_labels, step="mid", color="#f6c6c0", lw=0, label="abnormal"
        )
        axes.plot(frame_numbers, values, label="score after the last domain")
        axes.set(xlim=(0, len(values)), ylim=(-0.02, 1.02), xlabel="frame", ylabel="score")
        axes.set_title(_escape_mathtext(video.name), loc="left", size="medium")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return figure


def _plot_auc_by_stage(stages: list[Metrics]) -> Figure:
    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.add_subplot()
    for key, label in _LEGEND_LABELS.items():
        if stages[-1][key] is not None:
            axes.plot([stage[key] for stage in stages], marker="o", label=label)
    axes.axhline(0.5, color="gray", linestyle=":", label="chance")
    axes.set(xlabel="after domain", ylabel="AUC on the whole test set")
    _set_domain_ticks(axes, stages)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def _plot_auc_matrix(stages: list[Metrics]) -> Figure:
    figure = Figure((8, 7), layout="constrained")
    axes = figure.add_subplot()
    matrix = np.array([stage["auc_by_domain"] for stage in stages], float)
    figure.colorbar(axes.imshow(matrix, cmap="RdBu", vmin=0, vmax=1), label="AUC", shrink=0.7)
    for (row, column), value in np.ndenumerate(matrix) if len(stages) <= _MAX_TICK_COUNT else ():
        axes.text(
            column,
            row,
            "n/a" if np.isnan(value) else f"{value:.2f}",
            color="white" if abs(value - 0.5) > 0.3 else "black",
            weight="bold" if row == column else "normal",
            size=min(11, 115 / len(stages)),
            ha="center",
            va="center",
        )
    axes.set(xlabel="tested on domain", ylabel="after domain")
    axes.set_title("A fall below the diagonal is forgetting. n/a: one label only.", size="medium")
    axes.set_yticks(*_set_domain_ticks(axes, stages))
    return figure


def _set_domain_ticks(axes: Axes, stages: list[Metrics]) -> tuple[range, list[str]]:
    tick_indices = range(0, len(stages), (len(stages) - 1) // _MAX_TICK_COUNT + 1)
    names = [_escape_mathtext(stages[index]["domain"][:24]) for index in tick_indices]
    axes.set_xticks(
        tick_indices, names, rotation=90 if max(map(len, names)) * len(names) > 60 else 0
    )
    return tick_indices, names


def _escape_mathtext(text: str) -> str:
    """Escape the dollar signs in `text`, which Matplotlib would parse as mathtext delimiters."""
    return text.replace("$", r"\$")
