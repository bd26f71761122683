"""The TOML file of `serve` and `watch --config`. See docs/config.md."""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastad.core.config import FitConfig, RecognitionConfig
from fastad.core.watch_config import CameraConfig, ServerConfig, WatchConfig
from fastad.errors import ConfigError, ConfigFileError, get_error_message
from fastad.live.addresses import MALFORMED_URL_MESSAGE
from fastad.live.camera_names import parse_addresses
from fastad.live.camera_specs import CameraSpec
from fastad.live.config_tables import ConfigTable, list_field_types
from fastad.live.receivers import Receivers
from fastad.model import load
from fastad.utils.files import StrPath, atomic_write
from fastad.utils.redaction import is_address

_SERVER_TYPES, _WATCH_TYPES = list_field_types(ServerConfig), list_field_types(WatchConfig)
_SETTING_TYPES = list_field_types(CameraConfig, FitConfig, RecognitionConfig)
_SHARED_KEYS = [*_WATCH_TYPES, "encoder", "device"]
_ROOT_TYPES = _WATCH_TYPES | _SETTING_TYPES | {"cameras": dict, "server": dict}
_CAMERA_TYPES = {"url": str, "model": StrPath | None} | {
    key: value for key, value in _SETTING_TYPES.items() if key not in _SHARED_KEYS
}
_HINTS = (
    dict.fromkeys(_CAMERA_TYPES, "belongs in a [cameras.NAME] table")
    | dict.fromkeys(_SHARED_KEYS, "applies to all cameras, so it belongs above the first table")
    | dict.fromkeys(_SERVER_TYPES, "belongs in the [server] table")
)
_save_lock = threading.Lock()


class ConfigFile(NamedTuple):
    """The validated content of a config file."""

    cameras: list[CameraSpec]
    watch: WatchConfig
    server: ServerConfig


def read_config(path: StrPath, overrides: Mapping[str, Any] = {}) -> ConfigFile:
    """Read the config file at `path`.

    Args:
        path: The file. Relative paths in it start at its directory.
        overrides: Settings that replace those of the same names, in every table.

    Raises:
        ConfigFileError: The file is unreadable or has a mistake.
    """
    if unknown_keys := overrides.keys() - (_WATCH_TYPES | _SETTING_TYPES | _SERVER_TYPES):
        raise TypeError(f"not a setting: {min(unknown_keys)}")
    root = ConfigTable.read(path)
    root_values = root.convert_values(_ROOT_TYPES, _HINTS) | dict(overrides)
    with root.locate_errors():
        watch_config = _create_config(WatchConfig, root_values)
        for config_class in (CameraConfig, FitConfig, RecognitionConfig):
            _create_config(config_class, root_values)
    server_table = root.get_table("server")
    server_values = server_table.convert_values(_SERVER_TYPES, _HINTS) | dict(overrides)
    with (server_table if "server" in root.values else root).locate_errors():
        server_config = _create_config(ServerConfig, server_values)
    camera_tables = root.get_table("cameras")
    if "url" in camera_tables.values and isinstance(camera_tables.values["url"], str):
        raise camera_tables.create_error("url", _HINTS["url"])
    cameras = []
    for name in camera_tables.values:
        table = camera_tables.get_table(name)
        values = root_values | table.convert_values(_CAMERA_TYPES, _HINTS) | dict(overrides)
        with table.locate_errors(parent=root):
            cameras.append(_create_camera(table, name, values))
            Receivers(cameras[-1:], watch_config)
    return ConfigFile(cameras, watch_config, server_config)


def save_regions(
    path: StrPath, camera_name: str, watch: Sequence[Any], ignore: Sequence[Any]
) -> None:
    """Replace the regions of `camera_name` in the config file at `path`, and keep all else.

    Args:
        path: The file.
        camera_name: The key of the camera's table.
        watch: Its regions of interest, each as text or as a list of coordinates.
        ignore: Likewise, its regions to exclude.

    Raises:
        ConfigFileError: The file is invalid or cannot be written, or has no such camera.
    """
    import tomlkit

    with _save_lock:
        root = ConfigTable.read(path)
        if not root.get_table("cameras").get_table(camera_name).values:
            raise ConfigFileError(f"{path} no longer has the camera {camera_name!r}")
        document: Any = tomlkit.parse(root.text)
        table = document["cameras"][camera_name]
        for key, regions in (("watch", watch), ("ignore", ignore)):
            if regions or key in root.values:  # an empty list overrides the default
                table[key] = list(regions)
            elif key in table:
                del table[key]
        try:
            with atomic_write(path) as file:
                file.write(tomlkit.dumps(document).encode())
        except OSError as error:
            raise ConfigFileError(f"cannot write {path}: {get_error_message(error)}") from None


def _create_config[T](config_class: type[T], values: Mapping[str, Any]) -> T:
    return config_class(**{k: values[k] for k in list_field_types(config_class) if k in values})


def _create_camera(table: ConfigTable, name: str, values: Mapping[str, Any]) -> CameraSpec:
    if not name.strip() or not name.isprintable() or is_address(name):
        raise ValueError("a camera's name must be printable text, and not an address")
    if not values.get("url"):
        raise ConfigError("url", "is required")
    config = _create_config(CameraConfig, values)
    with table.locate_errors("url"):
        (address,) = parse_addresses([table.resolve_input(values["url"])], [name], config.insecure)
        if address.is_file and not os.path.exists(address.target):
            raise ValueError(MALFORMED_URL_MESSAGE)
    with table.locate_errors("model"):
        model = load(values["model"]) if "model" in values else None
    if model and "warm_up" in table.values:
        raise ConfigError("warm_up", "applies to training, and cannot be used with a model")
    recognition_config = _create_config(RecognitionConfig, values)
    if (ranker := recognition_config.ranker) is not None and not os.path.isdir(ranker):
        raise ConfigError("ranker", f"must be a directory from `fastad teach`, got {ranker}")
    fit_config = _create_config(FitConfig, values)
    return CameraSpec.create(address, config, fit_config, recognition_config, model)
