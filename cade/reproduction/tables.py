"""Markdown rendering of the paper's tables, with published values in parentheses."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from cade.data.dataset import Dataset
from cade.data.public_datasets import identify_public_dataset
from cade.reproduction.grid import TABLE_VARIANTS, ExperimentKey, get_table_numbers
from cade.reproduction.published_results import PUBLISHED_AUC_BY_STAGE, PUBLISHED_FINAL_AUC
from fastad.extension.utils import escape_unprintable

type TrialResults = list[dict[str, Any]]

_BASE_TITLES = {"sultani": "Sultani", "mist": "MIST", "rtfm": "RTFM", "urdmu": "UR-DMU"}
_TABLE_TITLES = {
    1: "final AUC",
    2: "final AUC",
    3: "the parts of CADE, on MIST",
    4: "generated instances for each real one, on MIST",
    5: "AUC of MIST with CADE, after each number of domains",
}
_SECONDARY_METRIC_HEADINGS = {
    "auc_abnormal": "AUC within abnormal videos",
    "forgetting": "Forgetting",
}


def format_tables(
    datasets: Mapping[str, Dataset],
    table_numbers: Collection[int],
    results: Mapping[ExperimentKey, TrialResults],
) -> str:
    """Return the tables in `table_numbers` as Markdown, for each applicable one of `datasets`.

    `results` holds the metrics of each experiment's trials.
    """
    sections = []
    for table_number in sorted(table_numbers):
        for name, dataset in datasets.items():
            dataset_results = {
                (key.base, key.variant): runs
                for key, runs in results.items()
                if key.dataset_name == name
            }
            if table_number in get_table_numbers(dataset) and (
                table_number <= 2 or ("mist", "cade") in dataset_results
            ):
                public_name = identify_public_dataset([video.name for video in dataset.train])
                title = public_name or re.sub(r"([^\w\s-]|_)", r"\\\1", escape_unprintable(name))
                sections += [
                    f"### Table {table_number}, {title}: {_TABLE_TITLES[table_number]}",
                    *_iter_markdown_tables(table_number, public_name, dataset_results),
                ]
    return "\n\n".join(sections)


def _iter_markdown_tables(
    table_number: int, public_name: str, results: Mapping[tuple[str, str], TrialResults]
) -> Iterator[str]:
    published_aucs = PUBLISHED_FINAL_AUC.get(public_name, {})
    variants = TABLE_VARIANTS[table_number]

    def format_cell(base: str, variant: str, metric: str = "auc") -> str:
        published_auc = published_aucs.get((base, variant)) if metric == "auc" else None
        if (table_number, variant) == (4, "cade"):
            published_auc = published_aucs.get((base, "replay-3"), published_auc)
        return format_mean_and_std([run[metric] for run in results[base, variant]], published_auc)

    if table_number <= 2:
        bases = [base for base in _BASE_TITLES if (base, "ft") in results]
        for metric, metric_heading in {"auc": "AUC", **_SECONDARY_METRIC_HEADINGS}.items():
            rows = [
                [_BASE_TITLES[base], *(format_cell(base, variant, metric) for variant in variants)]
                for base in bases
            ]
            yield format_markdown_table([metric_heading, *variants.values()], rows)
    elif table_number <= 4:
        rows = [
            [
                label,
                *(
                    format_cell("mist", variant, metric)
                    for metric in ("auc", *_SECONDARY_METRIC_HEADINGS)
                ),
            ]
            for variant, label in variants.items()
        ]
        yield format_markdown_table(
            [
                "Parts" if table_number == 3 else "Replay",
                "AUC",
                *_SECONDARY_METRIC_HEADINGS.values(),
            ],
            rows,
        )
    else:
        stages = zip(*(run["stages"] for run in results["mist", "cade"]), strict=True)
        rows = [
            [
                str(domain_count),
                format_mean_and_std(
                    [metrics["auc"] for metrics in stage_metrics],
                    PUBLISHED_AUC_BY_STAGE.get(public_name, {}).get(domain_count),
                ),
            ]
            for domain_count, stage_metrics in enumerate(stages, 1)
        ]
        yield format_markdown_table(["Domains", "AUC"], rows)


def format_mean_and_std(
    metric_values: Sequence[float | None], published_value: float | None = None
) -> str:
    """Format `metric_values` as "mean ± std (`published_value`)", ignoring None values."""
    if not (values := [value for value in metric_values if value is not None]):
        return "n/a"
    std_text = f" ± {stdev(values):.3f}" if len(values) > 1 else ""
    return f"{fmean(values):.3f}{std_text}" + (
        f" ({published_value:.3f})" if published_value else ""
    )


def format_markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Format `header` and `rows` as a Markdown table. Cells are not escaped."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
