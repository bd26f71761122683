"""Comparison of passwords, at a limited rate."""

import hashlib
import hmac
import math
import os
from collections import deque
from contextlib import suppress
from ipaddress import IPv6Address
from time import monotonic
from typing import NamedTuple

MAX_CLIENT_GUESS_COUNT, MAX_TOTAL_GUESS_COUNT, GUESS_WINDOW_SECONDS = 10, 100, 300


class _Guess(NamedTuple):
    time: float
    client: str
    digest: bytes


class ThrottledError(Exception):
    """There were too many wrong passwords, so none is compared for `delay_seconds`."""

    def __init__(self, delay_seconds: int) -> None:
        super().__init__(f"too many wrong passwords; try again in {delay_seconds} s")
        self.delay_seconds = delay_seconds


class PasswordChecker:
    """Compares guesses with `password` in constant time. It is not thread-safe."""

    def __init__(self, password: str) -> None:
        self._digest = hashlib.sha256(os.fsencode(password)).digest()
        self._wrong_guesses = deque[_Guess]()

    def check_password(self, candidate: bytes, client_address: str) -> bool:
        """Return whether `candidate` is the password.

        A repeated guess counts once, so a script with an old password locks nobody out.

        Raises:
            ThrottledError: `client_address`, or all clients together, guessed too often.
        """
        now, client = monotonic(), _get_network(client_address)
        while self._wrong_guesses and self._wrong_guesses[0].time + GUESS_WINDOW_SECONDS <= now:
            self._wrong_guesses.popleft()
        client_guesses = [guess for guess in self._wrong_guesses if guess.client == client]
        for guesses, max_count in (
            (client_guesses, MAX_CLIENT_GUESS_COUNT),
            (self._wrong_guesses, MAX_TOTAL_GUESS_COUNT),
        ):
            if len(guesses) >= max_count:
                raise ThrottledError(math.ceil(guesses[0].time + GUESS_WINDOW_SECONDS - now))
        digest = hashlib.sha256(candidate).digest()
        if hmac.compare_digest(digest, self._digest):
            return True
        if all(guess.digest != digest for guess in client_guesses):
            self._wrong_guesses.append(_Guess(now, client, digest))
        return False


def _get_network(address: str) -> str:
    """Return the /64 prefix of an IPv6 `address`, since one machine can use all of that."""
    with suppress(ValueError):
        ipv6_address = IPv6Address(address)
        return str(ipv6_address.ipv4_mapped or ipv6_address.packed[:8].hex())
    return address
