"""Decides which addresses the web tools may connect to. It performs no I/O."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from ..._internal.http_request import parse_http_url
from ...errors import UsageError

type _Target = str | IPv4Network | IPv6Network

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# `is_global` is true for these in some or all Python versions. 168.63.129.16 is Azure's host agent.
_RESERVED_NETWORKS = [
    ip_network(network) for network in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16", "2002::/16", "3fff::/20")
]
_HOST_PATTERN = re.compile(r"(\*\.)?[\w-]+(\.[\w-]+)*")


@dataclass(frozen=True)
class _AllowRule:
    target: _Target
    port: int | None = None


class AddressGuard:
    """Allows public addresses, and the names, `*.domains`, addresses and networks in `allow`."""

    def __init__(self, allow: str | Iterable[str] = ()) -> None:
        entries = allow.replace(",", " ").split() if isinstance(allow, str) else allow
        self._rules = [_parse_rule(entry.strip()) for entry in entries]

    def allows_address(self, host: str, port: int, address: str) -> bool:
        """Whether a connection to `address`, to which `host` has resolved, is allowed."""
        ip = _parse_address(address)
        networks = [target for target in self._get_targets(port) if not isinstance(target, str)]
        return any(ip in network for network in networks) or is_public_address(address) or self.allows_name(host, port)

    def allows_name(self, host: str, port: int) -> bool:
        """Whether `host` is allowed, whatever it resolves to."""
        host = host.lower().removesuffix(".")
        patterns = [target for target in self._get_targets(port) if isinstance(target, str)]
        return any(_matches_pattern(host, pattern) for pattern in patterns)

    def _get_targets(self, port: int) -> list[_Target]:
        return [rule.target for rule in self._rules if rule.port in (None, port)]


def is_public_address(address: str) -> bool:
    ip = _parse_address(address)
    is_unicast = ip in _GLOBAL_UNICAST if ip.version == 6 else not ip.is_multicast
    return is_unicast and ip.is_global and not any(ip in network for network in _RESERVED_NETWORKS)


def _parse_address(address: str) -> IPv4Address | IPv6Address:
    """Parse `address`. For an IPv4-mapped or NAT64 address, return the embedded IPv4 address."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address) and (ip.ipv4_mapped or ip in _NAT64):
        return IPv4Address(ip.packed[-4:])
    return ip


def _matches_pattern(host: str, pattern: str) -> bool:
    return host.endswith(pattern[1:]) if pattern.startswith("*.") else host == pattern


def _parse_rule(entry: str) -> _AllowRule:
    with suppress(ValueError):
        return _AllowRule(ip_network(entry, strict=False))
    url = parse_http_url(entry if "://" in entry else f"http://{entry}")
    if url and url.raw_host and url.path == "/" and not (url.user or url.password):
        with suppress(ValueError):
            return _AllowRule(ip_network(url.raw_host), url.explicit_port)
        pattern = url.raw_host.removesuffix(".")
        if _HOST_PATTERN.fullmatch(pattern):
            return _AllowRule(pattern, url.explicit_port)
    raise UsageError(
        f"Invalid entry in allow: {entry!r}. Expected a host or a network, such as wiki.internal, *.corp.example, "
        "localhost:8080 or 10.2.0.0/16."
    )
