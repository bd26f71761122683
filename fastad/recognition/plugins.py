"""Discovery of the plugin by its entry point."""

from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from fastad.errors import PluginError

if TYPE_CHECKING:
    from fastad.recognition.protocol import Plugin

ENTRY_POINT_GROUP, ENTRY_POINT_NAME = "fastad.plugins", "recognition"


def load_plugin() -> Plugin:
    """Return the plugin that recognizes tracks.

    Raises:
        PluginError: It, or a library that it needs, is not installed.
    """
    try:
        plugin = entry_points(group=ENTRY_POINT_GROUP)[ENTRY_POINT_NAME].load()()
        plugin.check_installation()
    except (KeyError, ModuleNotFoundError) as error:
        raise PluginError(
            "recognizing objects requires the cade extra: pip install 'fastad[cade]'"
        ) from error
    return plugin
