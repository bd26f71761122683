"""Conversion of a config file's tables to settings, with errors that name the key and the line.

The schema is that of the config classes: a key is a field's name, and has the field's type.
"""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import msgspec

from fastad.core.config import RegionLike
from fastad.errors import ConfigError, ConfigFileError, FastadError, get_error_message
from fastad.preprocessing.regions import read_region
from fastad.utils.files import StrPath
from fastad.utils.polygons import list_regions
from fastad.utils.redaction import redact_message, reject_addresses
from fastad.utils.secret_references import expand_references
from fastad.utils.toml_lines import find_key_line

MAX_CONFIG_BYTES = 2**20
_REGIONS_TYPE = str | list[float | str | list[float | list[float]]]


def list_field_types(*config_classes: type) -> dict[str, Any]:
    """Return the type of each setting of the dataclasses `config_classes`, by name."""
    return {field.name: field.type for cls in config_classes for field in fields(cls) if field.init}


class ConfigTable:
    """A table of a config file.

    Attributes:
        path: The file.
        text: Its content.
        key_path: The keys that lead to the table.
        values: The table's content, as parsed.
    """

    def __init__(
        self, path: Path, text: str, key_path: tuple[str, ...], values: Mapping[str, Any]
    ) -> None:
        self.path, self.text, self.key_path, self.values = path, text, key_path, values

    @classmethod
    def read(cls, path: StrPath) -> Self:
        """Return the root table of the file at `path`, or raise ConfigFileError."""
        try:
            with open(path, "rb") as file:
                data = file.read(MAX_CONFIG_BYTES + 1)
            if len(data) > MAX_CONFIG_BYTES:
                raise ConfigFileError(f"{path}: a config file must be at most 1 MB")
            return cls(Path(path), text := data.decode("utf-8-sig"), (), tomllib.loads(text))
        except OSError as error:
            raise ConfigFileError(f"{path}: {get_error_message(error)}") from None
        except UnicodeError:
            raise ConfigFileError(f"{path}: not UTF-8 text, which TOML requires") from None
        except tomllib.TOMLDecodeError as error:
            line = error.doc.split("\n")[error.lineno - 1]
            key = re.match(r"\s*([\w.-]+)\s*=", line)  # the rest of the line may be a secret
            location = f"{path}:{error.lineno}: {key[1]}" if key else f"{path}:{error.lineno}"
            raise ConfigFileError(f"{location}: invalid TOML: {error.msg}") from None

    def get_table(self, key: str) -> ConfigTable:
        """Return the table at `key`, which is empty if it is missing."""
        if not isinstance(values := self.values.get(key, {}), dict):
            example = "cameras.NAME" if key == "cameras" else self._format_key(key)
            raise self.create_error(key, f"expected a table, which starts with [{example}]")
        return ConfigTable(self.path, self.text, (*self.key_path, key), values)

    def convert_values(self, types: Mapping[str, Any], hints: Mapping[str, str]) -> dict[str, Any]:
        """Return the values as `types`, with references expanded and paths resolved.

        Args:
            types: The type of each valid key. A key of type `dict` is left to `get_table`.
            hints: The error for each key that is valid only in another table.

        Raises:
            ConfigFileError: A key is unknown, or its value is invalid.
        """
        converted = {}
        for key, value in self.values.items():
            if key not in types:
                matches = difflib.get_close_matches(key.lower(), [*types, *hints], 1)
                suggestion = f"; did you mean {matches[0]}?" if matches else ""
                raise self.create_error(key, hints.get(key, f"unknown key{suggestion}"))
            if types[key] is not dict:
                with self.locate_errors(key):
                    converted[key] = self._convert_value(key, value, types[key])
        return converted

    @contextmanager
    def locate_errors(
        self, key: str | None = None, parent: ConfigTable | None = None
    ) -> Iterator[None]:
        """Convert the block's errors to ConfigFileError at `key`, or at the table for None.

        A ConfigError is located at its parameter, in this table or else in `parent`.
        """
        try:
            yield
        except ConfigFileError:
            raise
        except ConfigError as error:
            for table in filter(None, (self, parent)):
                if error.parameter in table.values:
                    raise table.create_error(error.parameter, error.problem) from None
            raise self.create_error(key, str(error)) from None
        except (ValueError, FastadError) as error:
            raise self.create_error(key, str(error)) from None

    def create_error(self, key: str | None, problem: str) -> ConfigFileError:
        """Return the error that `key`, or the table for None, has `problem`."""
        location = str(self.path)
        key_path = self.key_path if key is None else (*self.key_path, key)
        if key_path and (self.values or key is None):
            location += f":{find_key_line(self.text, key_path)}: {self._format_key(key)}"
        return ConfigFileError(redact_message(f"{location}: {problem}"))

    def resolve_input(self, text: str) -> str:
        """Return the absolute path of `text` if it exists beside the file, or else `text`."""
        path = self._resolve_path(text)
        return path if text and os.path.lexists(path) else text

    def _resolve_path(self, text: str) -> str:
        return os.path.abspath(self.path.parent / os.path.expanduser(text))

    def _format_key(self, key: str | None) -> str:
        return ".".join(
            part if re.fullmatch(r"[\w-]+", part) else json.dumps(part, ensure_ascii=False)
            for part in (*self.key_path, key)
            if part is not None
        )

    def _convert_value(self, key: str, value: Any, expected_type: Any) -> Any:
        is_path, is_regions = expected_type == StrPath | None, expected_type == Sequence[RegionLike]
        try:
            value = msgspec.convert(
                self._expand_references(value),
                str if is_path else _REGIONS_TYPE if is_regions else expected_type,
            )
        except msgspec.ValidationError as error:  # it names types, and never a value
            message = str(error).replace(" | null", "").replace("`", "").replace(" - at $", " at ")
            raise ValueError(message.replace("Expected", "expected")) from None
        if is_regions:
            reject_addresses(value)
            regions = [
                self.resolve_input(region) if isinstance(region, str) else region
                for region in list_regions(value)
            ]
            for region in regions:
                read_region(region)
            return regions
        if is_path:
            reject_addresses(value)
            if not value:
                raise ValueError("expected a path, got an empty text")
            # An encoder may also be a Hugging Face ID.
            return self.resolve_input(value) if key == "encoder" else self._resolve_path(value)
        return value

    def _expand_references(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._expand_references, value))
        return expand_references(value, self.path.parent) if isinstance(value, str) else value
