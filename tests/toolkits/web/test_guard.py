"""The guard performs no I/O, so none of these tests opens a socket."""

from ipaddress import IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopbook import UsageError
from loopbook.toolkits.web.guard import AddressGuard, is_public_address

NON_PUBLIC_ADDRESSES = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.0.9 168.63.129.16 169.254.169.254 172.16.0.1
    172.31.255.255 192.0.0.192 192.0.2.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 ::127.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2001::1 2001:db8::1 2002:7f00:1::1 fc00::1
    fd00:ec2::254 fe80::1 fe80::1%eth0 fec0::1 ff0e::1
""".split()  # noqa: SIM905


@pytest.mark.parametrize("address", NON_PUBLIC_ADDRESSES)
def test_non_public_address_is_rejected(address):
    assert not is_public_address(address)
    assert not AddressGuard().allows_address("any.example", 443, address)


@pytest.mark.parametrize("address", ["8.8.8.8", "172.32.0.1", "2606:4700::1111", "64:ff9b::808:808"])
def test_public_address_is_allowed(address):
    assert AddressGuard().allows_address("any.example", 443, address)


@given(st.ip_addresses(v=4))
def test_ipv4_embedded_in_ipv6_is_classified_as_ipv4(ip):
    for prefix in ("::ffff:", "64:ff9b::"):
        assert is_public_address(str(IPv6Address(f"{prefix}{ip}"))) == is_public_address(str(ip))


@pytest.mark.parametrize(
    ("allow", "host", "port", "address", "expected"),
    [
        ("Wiki.Internal", "wiki.internal.", 443, "10.0.0.1", True),
        ("wiki.internal", "evil-wiki.internal", 443, "10.0.0.1", False),
        ("wiki.internal", "wiki.internal.evil.example", 443, "10.0.0.1", False),
        ("a.internal, *.corp.example", "x.y.corp.example", 80, "10.0.0.1", True),
        ("*.corp.example", "evilcorp.example", 80, "10.0.0.1", False),
        ("localhost:8080", "localhost", 8080, "::1", True),
        ("localhost:8080", "localhost", 22, "::1", False),
        ("localhost:80", "localhost", 22, "::1", False),
        ("https://wiki.internal/", "wiki.internal", 443, "10.0.0.1", True),
        (["10.2.0.0/16"], "anything", 80, "10.2.3.4", True),
        (["10.2.0.0/16"], "anything", 80, "10.3.3.4", False),
        (["10.2.0.0/16"], "anything", 80, "fc00::1", False),
        ("[::1]:8080", "::1", 8080, "::1", True),
        ("bücher.internal", "xn--bcher-kva.internal", 80, "10.0.0.1", True),
    ],
)
def test_allow_entry_matches_only_its_hosts_and_port(allow, host, port, address, expected):
    assert AddressGuard(allow).allows_address(host, port, address) == expected


@pytest.mark.parametrize("entry", ["*", "wiki.internal/only/this", "host:port", "10.0.0.0/99", ""])
def test_an_entry_that_is_not_a_host_is_an_error(entry):
    with pytest.raises(UsageError, match="Invalid entry in allow"):
        AddressGuard([entry])
