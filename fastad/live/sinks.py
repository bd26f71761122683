"""Message sinks: delivery of one JSON payload to a webhook or an MQTT broker.

A sink's URL may contain secrets, so errors never include it.
"""

import hashlib
import json
import math
import re
import ssl
import time
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Sequence
from contextlib import closing, suppress
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException
from typing import TYPE_CHECKING, override
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from fastad.errors import FastadError, get_error_message
from fastad.live.http_client import MALFORMED_RESPONSE_MESSAGE, create_connection

if TYPE_CHECKING:
    from paho.mqtt.client import Client
    from paho.mqtt.reasoncodes import ReasonCode

TIMEOUT_SECONDS = 10
_MAX_RETRY_AFTER_SECONDS = 3600.0
_DEFAULT_TOPIC = "fastad/events"
_MAX_MQTT_STRING_BYTES = 65535


class DeliveryError(Exception):
    """A failed attempt to send a message.

    Args:
        text: Description of the failure. The other arguments set the attributes.

    Attributes:
        max_blocking_attempts: Failures of one message after which later messages are tried.
            It is infinite where the message cannot be the cause.
        is_rejection: The sink refuses the request, so the user probably has to intervene.
        retry_after: Minimum seconds before the next request, if the sink limits the rate.
    """

    def __init__(
        self,
        text: str,
        max_blocking_attempts: float = math.inf,
        *,
        is_rejection: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(text)
        self.max_blocking_attempts = max_blocking_attempts
        self.is_rejection, self.retry_after = is_rejection, retry_after

    @property
    def affects_all_messages(self) -> bool:
        """Whether the failure is independent of the message, such as an outage."""
        return self.max_blocking_attempts == math.inf


class Sink(ABC):
    """A destination for messages.

    Attributes:
        name: Display name, without any secret.
        spool_key: Name of the spool directory, from `compute_spool_key`.
    """

    name: str
    spool_key: str

    @abstractmethod
    def send(self, payload: str, picture: bytes | None = None) -> None:
        """Send `payload` and the JPEG `picture`. Raise DeliveryError unless it is acknowledged."""

    def check_connection(self) -> None:  # noqa: B027 (a webhook has no side-effect-free request)
        """Raise DeliveryError if the sink is unreachable or rejects the credentials."""


class MergingSink(Sink):
    """A sink that must not get a long backlog message by message."""

    @abstractmethod
    def merge_backlog(self, payloads: Sequence[str]) -> dict[int, str | None]:
        """Return, by index in the queued `payloads`, each one's replacement or None to skip it."""


def compute_spool_key(name: str, identity: str) -> str:
    """Return a directory name from the display `name` and a slow hash of the secret `identity`."""
    digest = hashlib.pbkdf2_hmac(
        "sha256", identity.encode(errors="replace"), b"fastad", 10_000
    ).hex()[:12]
    return re.sub(r"[^\w.]+", "_", name)[:100] + f"-{digest}"


class _HostSink(Sink):
    """A sink at a host and port. Its name omits the path, which is often a webhook's secret.

    Args:
        url: Address of the destination, with any credentials.
        default_ports: The default port of each accepted scheme.

    Raises:
        ValueError: `url` is malformed or has another scheme.
    """

    def __init__(self, url: str, default_ports: dict[str, int]) -> None:
        try:
            self._url = parts = urlsplit(url.strip())
            self._host, self._port = parts.hostname or "", parts.port or default_ports[parts.scheme]
            # With an @ in the path or query, the parsed host may be part of the credentials.
            has_at_after_host = "@" in parts.path + parts.query
            is_single_label_host = not {*".:"} & {*self._host} and self._host != "localhost"
            is_ambiguous = has_at_after_host and ("@" in parts.netloc or is_single_label_host)
            is_host_valid = re.fullmatch(r"[\w.-]+|[\da-f.]*:[\w:.%]+", self._host)
            if parts.scheme not in default_ports or "#" in url or is_ambiguous or not is_host_valid:
                raise ValueError
            self._host.encode("idna")
            url.encode()
        except KeyError, ValueError:
            raise ValueError(
                f"must be an {' or '.join(default_ports)} URL with a host, "
                "and with any / ? # or @ in a password or token %-encoded"
            ) from None
        authority = "***" if has_at_after_host else f"{self._host}:{self._port}"
        self.name = f"{parts.scheme}://{authority}"
        self._user = unquote(parts.username or "")
        self._password = unquote_to_bytes(parts.password or "")
        # The key leaves out the password, so that a corrected one finds the undelivered messages.
        identity = repr((parts.scheme, self._host, self._port, self._user, parts.path, parts.query))
        self.spool_key = compute_spool_key(self.name, identity)


def _convert_connection_error(error: OSError) -> DeliveryError:
    if isinstance(error, ssl.SSLCertVerificationError):
        # After the comma, the message for a host name mismatch quotes the host.
        cause = (error.verify_message or "").partition(",")[0]
        return DeliveryError(f"the TLS certificate is not trusted: {cause}", is_rejection=True)
    return DeliveryError(f"cannot connect: {get_error_message(error)}")


class WebhookSink(_HostSink):
    """POSTs each payload to the HTTP(S) `url`, with its credentials as Basic authentication."""

    def __init__(self, url: str) -> None:
        super().__init__(url, {"http": 80, "https": 443})
        self._headers = {"Content-Type": "application/json", "User-Agent": "fastad"}
        if self._user or self._password:
            credentials = b64encode(f"{self._user}:".encode() + self._password).decode()
            self._headers["Authorization"] = f"Basic {credentials}"

    @override
    def send(self, payload: str, picture: bytes | None = None) -> None:
        url, body = self._url, _embed_picture(payload, picture).encode()
        target = quote((url.path or "/") + (url.query and f"?{url.query}"), "%/:?=&;,+@!$'()*")
        host = f"[{self._host}]" if ":" in self._host else self._host
        connection = create_connection(f"{host}:{self._port}", TIMEOUT_SECONDS, scheme=url.scheme)
        with closing(connection):
            try:
                connection.connect()
            except OSError as error:
                raise _convert_connection_error(error) from None
            try:
                connection.request("POST", target, body, self._headers)
                with connection.getresponse() as response:
                    status, retry_after = response.status, response.getheader("Retry-After")
            except OSError as error:
                raise DeliveryError(f"no response: {get_error_message(error)}", 2) from None
            except HTTPException, ValueError:
                raise DeliveryError(MALFORMED_RESPONSE_MESSAGE, 2) from None
        if not 200 <= status < 300:
            raise convert_http_status(status, retry_after)


def convert_http_status(status: int, retry_after: str | None = None) -> DeliveryError:
    """Return the error for a response with the unsuccessful `status` and header `retry_after`."""
    text = f"the server responded with status {status}"
    if status == 429 or (status == 503 and retry_after):
        return DeliveryError(text, retry_after=parse_retry_after(retry_after or ""))
    if status in (502, 503, 504):  # usually an outage, so preserve message order longer
        return DeliveryError(text, 5)
    return DeliveryError(text, 3, is_rejection=300 <= status < 500 and status not in (408, 425))


def parse_retry_after(header: str) -> float:
    """Return the delay in seconds of the Retry-After value `header`, or 0 if it is invalid."""
    seconds = 0.0
    with suppress(ValueError, OverflowError):
        if header.strip().isdecimal():
            seconds = float(header)
        elif date := parsedate_tz(header):
            seconds = mktime_tz(date) - time.time()
    return min(max(seconds, 0.0), _MAX_RETRY_AFTER_SECONDS)


class BrokerSink(_HostSink):
    """A sink on the MQTT broker at `url`.

    Raises:
        FastadError: paho-mqtt is not installed.
    """

    def __init__(self, url: str) -> None:
        super().__init__(url, {"mqtt": 1883, "mqtts": 8883})
        try:
            import paho.mqtt.client  # noqa: F401
        except ImportError as error:
            raise FastadError("MQTT needs paho-mqtt: pip install 'fastad[mqtt]'") from error
        self._supports_v5 = False

    def _configure_client(self, client: Client) -> None:
        """Adjust `client` before it connects."""

    def _connect_client(self, client_id: str = "") -> Client:
        """Connect with MQTT 5, whose acknowledgments have reason codes, or else with 3.1.1."""
        try:
            client, reason_code = self._open_connection(client_id, use_v5=True)
            # An older broker refuses the version, or just closes the connection.
            is_v5_refused = (
                reason_code == "Unsupported protocol version"
                if reason_code
                else not self._supports_v5
            )
            if is_v5_refused:
                client, reason_code = self._open_connection(client_id, use_v5=False)
            elif reason_code:
                self._supports_v5 = True
        except OSError as error:
            raise _convert_connection_error(error) from None
        if reason_code is None:
            raise DeliveryError("the broker closed the connection")
        if reason_code.is_failure:
            is_temporary = str(reason_code) in ("Server unavailable", "Server busy")
            raise DeliveryError(
                f"the broker refused the connection ({reason_code})", is_rejection=not is_temporary
            )
        return client

    def _open_connection(self, client_id: str, *, use_v5: bool) -> tuple[Client, ReasonCode | None]:
        """Return a client and its CONNACK's reason code, if one came."""
        from paho.mqtt import client as mqtt
        from paho.mqtt.enums import CallbackAPIVersion

        protocol = mqtt.MQTTv5 if use_v5 else mqtt.MQTTv311
        client = mqtt.Client(CallbackAPIVersion.VERSION2, client_id, protocol=protocol)
        # With PySocks installed, paho would send the login through the environment's proxy.
        client._get_proxy = lambda: None  # type: ignore[method-assign]
        reason_codes: list[ReasonCode] = []
        client.on_connect = lambda client, data, flags, reason_code, properties: (
            reason_codes.append(reason_code)
        )
        if self._user or self._password:
            client.username_pw_set(self._user, self._password)  # type: ignore[arg-type]
        if self._url.scheme == "mqtts":
            client.tls_set()
        self._configure_client(client)
        client.connect(self._host, self._port)
        try:
            _wait_for_reason_code(client, reason_codes)
        finally:
            if not client.is_connected():
                client.disconnect()
        return client, reason_codes[0] if reason_codes else None


class MqttSink(BrokerSink):
    """Publishes each payload with QoS 1 to the topic in the path of `url`.

    It connects once per message, so that only `RetryQueue` holds and retries messages.
    """

    def __init__(self, url: str) -> None:
        super().__init__(url)
        if self._url.query:
            raise ValueError("must not have a query; %-encode a ? in the topic")
        self._topic = unquote(self._url.path[1:]) or _DEFAULT_TOPIC
        if {*"#+\0"} & {*self._topic} or len(url.encode()) > _MAX_MQTT_STRING_BYTES:
            raise ValueError("must have a topic without #, + or NUL, of up to 65,535 bytes")

    @override
    def check_connection(self) -> None:
        self._connect_client().disconnect()

    @override
    def send(self, payload: str, picture: bytes | None = None) -> None:
        client, reason_codes = self._connect_client(), list["ReasonCode"]()
        client.on_publish = lambda client, data, mid, reason_code, properties: reason_codes.append(
            reason_code
        )
        try:
            client.publish(self._topic, _embed_picture(payload, picture), qos=1)
            _wait_for_reason_code(client, reason_codes)
        except TimeoutError:
            raise DeliveryError("the broker did not acknowledge a message in time", 2) from None
        finally:
            client.disconnect()
        if not reason_codes:  # the only way for an MQTT 3.1.1 broker to refuse a message
            raise DeliveryError(
                "the broker closed the connection before acknowledging a message", 3
            )
        check_publish_reason_code(reason_codes[0])


def check_publish_reason_code(reason_code: ReasonCode) -> None:
    """Raise DeliveryError if the `reason_code` of a PUBACK is a failure."""
    if reason_code.is_failure:
        raise DeliveryError(f"the broker rejected a message ({reason_code})", 3, is_rejection=True)


def _embed_picture(payload: str, picture: bytes | None) -> str:
    """Return the JSON object `payload`, with any `picture` in Base64 as its last key."""
    if not picture:
        return payload
    return json.dumps(json.loads(payload) | {"picture": b64encode(picture).decode()})


def _wait_for_reason_code(client: Client, reason_codes: list[ReasonCode]) -> None:
    """Run the network loop until a callback adds to `reason_codes` or the connection closes."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not reason_codes and not client.loop(0.5):
        if not reason_codes and time.monotonic() > deadline:
            raise TimeoutError("timed out")
