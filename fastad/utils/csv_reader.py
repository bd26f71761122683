"""A CSV reader that tolerates common delimiters, header spellings, title rows and blank rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fastad.errors import LabelError


def read_utf8_text(path: Path) -> str:
    """Return the text of `path` without a BOM. Raise LabelError if it is not UTF-8."""
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise LabelError(f"{path}: not UTF-8 text; save it as CSV UTF-8") from error


def read_csv_rows(
    path: Path, required_columns: Sequence[str], optional_columns: Sequence[str] = ()
) -> Iterator[tuple[str, list[str]]]:
    """Yield the data rows of a CSV file, skipping blank rows and repeated headers.

    Args:
        path: The file.
        required_columns: The names that identify the header row, in snake_case.
        optional_columns: Further names. The cells of an absent column are empty.

    Yields:
        The row's file and line for error messages, and its stripped cells in the order of
        `required_columns` and then `optional_columns`.

    Raises:
        LabelError: The file is not UTF-8 CSV, lacks the header, repeats a column, or has a row
            longer than the header.
    """
    lines, columns = read_utf8_text(path).split("\n"), [*required_columns, *optional_columns]
    try:
        header_index, separator, header = _find_header(path, lines, required_columns)
        if duplicates := [name for name in columns if header.count(name) > 1]:
            raise LabelError(f"{path}, line {header_index + 1}: duplicate column {duplicates[0]!r}")
        reader = csv.reader(lines[header_index + 1 :], delimiter=separator, skipinitialspace=True)
        for row in reader:
            location = f"{path}, line {header_index + 1 + reader.line_num}"
            if any(cell.strip() for cell in row[len(header) :]):
                raise LabelError(
                    f"{location}: the row has more cells than the header's {len(header)}"
                )
            cells_by_column = dict(zip(header, row, strict=False))
            cells = [cells_by_column.get(name, "").strip() for name in columns]
            names = [_normalize_column_name(cell) for cell in cells[: len(required_columns)]]
            is_repeated_header = names == list(required_columns)
            if any(cells) and not is_repeated_header:
                yield location, cells
    except csv.Error as error:
        raise LabelError(f"{path}: not a CSV file ({error})") from error


def parse_frame_number(cell: str, location: str) -> int:
    """Parse `cell` as a non-negative integer, or raise a LabelError that starts with `location`."""
    # Spreadsheets write 60 as 60.0, 60,00 or 6.0E+01. 1.000 is ambiguous (1 or 1000), so it fails.
    is_number = re.fullmatch(r"\d{1,12}([.,]00?|([.,]\d+)?[eE]\+?0?\d)?", cell)
    if not (is_number and (number := float(cell.replace(",", "."))).is_integer()):
        raise LabelError(f"{location}: {cell!r} is not a frame number; write it in plain digits")
    return int(number)


def has_header(text: str, columns: Sequence[str]) -> bool:
    """Return whether a line of `text` is a header with all of `columns`."""
    normalized_text = _normalize_column_name(text)  # rejects binary data without splitting it
    return all(name in normalized_text for name in columns) and any(
        _find_separator(line, columns) for line in text.splitlines()
    )


def _find_header(
    path: Path, lines: list[str], required_columns: Sequence[str]
) -> tuple[int, str, list[str]]:
    """Return the header's line index, delimiter and normalized column names."""
    for line_index, line in enumerate(lines):
        if separator := _find_separator(line, required_columns):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            return line_index, separator, [_normalize_column_name(cell) for cell in cells]
    raise LabelError(f"{path}: found no header with {', '.join(required_columns)}")


def _find_separator(line: str, columns: Sequence[str]) -> str | None:
    for separator in ",;\t|":
        if set(columns) <= set(map(_normalize_column_name, line.split(separator))):
            return separator
    return None


def _normalize_column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().strip('"\ufeff').strip().casefold())
