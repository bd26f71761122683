"""`fastad serve` on a free loopback port, in this process or as a subprocess."""

import re
from contextlib import contextmanager

import httpx2
import tomlkit

import fastad
from tests.support.servers import WatchProcess


def write_config(directory, cameras, **settings):
    """Write fastad.toml with top-level `settings`; `cameras` maps each name to its settings."""

    def convert(value):
        if isinstance(value, dict):
            return {key: convert(item) for key, item in value.items()}
        return str(value) if hasattr(value, "__fspath__") else value

    path = directory / "fastad.toml"
    path.write_text(tomlkit.dumps(convert(settings | {"cameras": cameras})), "utf-8")
    return path


def create_client(url, **options):
    return httpx2.Client(base_url=url, trust_env=False, verify=False, timeout=40, **options)


@contextmanager
def run_server(directory=None, config=None, **options):
    """Yield a running `fastad.Server`, with the extra attributes `client` and `messages`."""
    messages = []
    options = {"port": 0, "on_message": messages.append} | options
    with fastad.Server(directory, config, **options) as server, create_client(server.url) as client:
        server.client, server.messages = client, messages
        yield server


class ServeProcess(WatchProcess):
    """A context manager that runs `fastad serve` with `arguments`. It has `url` and `client`."""

    command_name = "serve"

    def __init__(self, *arguments, port=0):
        super().__init__(*arguments, "--port", port)

    def __enter__(self):
        super().__enter__()
        try:
            self.url = re.search(r" at (http\S+)", self.wait_for_stderr("note: serving "))[1]
        except BaseException:
            super().__exit__(None, None, None)
            raise
        self.client = create_client(self.url)
        return self

    def __exit__(self, *exc_info):
        self.client.close()
        super().__exit__(*exc_info)
