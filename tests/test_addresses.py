import pytest

import secure_agg as sa
from secure_agg._addresses import parse_address


@pytest.mark.parametrize(
    ("text", "host", "port", "loopback"),
    [
        ("127.0.0.9:0", "127.0.0.9", 0, True),
        ("LocalHost:00080", "LocalHost", 80, True),
        ("[::1]:65535", "[::1]", 65535, True),
        ("[::]:1", "[::]", 1, False),
        ("my_host-1.invalid.:443", "my_host-1.invalid.", 443, False),
        ("bücher.invalid:443", "bücher.invalid", 443, False),
    ],
)
@pytest.mark.parametrize("any_host", [False, True])
def test_addresses(text, host, port, loopback, any_host):
    address = parse_address(text, any_host=any_host)
    assert (*address, address.is_loopback) == (host, port, loopback)
    assert str(address) == f"{host}:{port}"


@pytest.mark.parametrize(
    "text", ["", "80", ":80", "a:", "a:-1", "a:65536", "a:80\n", "::1:80", "dns:///a:1", None, 80]
)
@pytest.mark.parametrize("any_host", [False, True])
def test_what_is_no_address(text, any_host):
    with pytest.raises(sa.InputError, match="HOST:PORT"):
        parse_address(text, any_host=any_host)


@pytest.mark.parametrize("host", ["[fe80::1%eth0]", "two words"])
def test_an_odd_host_is_left_to_the_resolver_only_on_request(host):
    assert parse_address(f"{host}:1", any_host=True) == (host, 1)
    with pytest.raises(sa.InputError, match="HOST:PORT"):
        parse_address(f"{host}:1")
