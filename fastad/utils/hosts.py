"""Classification of host names, without a DNS lookup."""

import re
from ipaddress import ip_address


def is_ip_address(host: str) -> bool:
    """Return whether `host` is an IPv4 or IPv6 address, without brackets."""
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def is_valid_host(host: str) -> bool:
    """Return whether `host` is an IP address, or has the form of a host name."""
    return is_ip_address(host) or bool(re.fullmatch(r"(?a)[\w.-]+", host))


def is_loopback_host(host: str) -> bool:
    """Return whether `host` always means this machine's loopback interface."""
    return ip_address(host).is_loopback if is_ip_address(host) else host.lower() == "localhost"
