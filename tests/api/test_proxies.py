import pytest

from bernoullinet.api.http.context import RequestContext, merge_headers
from bernoullinet.api.middleware.proxies import PathPrefix, TrustedProxies
from bernoullinet.settings.server import ServerConfig
from support.errors import raises_error


@pytest.mark.parametrize(
    ("peer", "address", "scheme"), [("10.1.2.3", "192.0.2.7", "https"), ("192.0.2.9", "192.0.2.9", "http")]
)
def test_forwarded_address_and_scheme_are_used_only_from_trusted_proxies(peer, address, scheme):
    proxies = TrustedProxies(ServerConfig(trusted_proxies="10.0.0.0/8"))
    hops = [(b"x-forwarded-for", b"198.51.100.1, 192.0.2.7"), (b"x-forwarded-for", b"10.9.9.9")]
    context = RequestContext("GET", "/", merge_headers([*hops, (b"x-forwarded-proto", b"https")]), peer)
    assert (proxies.get_client_address(context), proxies.get_scheme(context, "http")) == (address, scheme)


@pytest.mark.parametrize(
    ("setting", "scope", "expected"),
    [
        ("/ml", {"path": "/ml/predict/"}, ("/ml", "/predict")),
        ("/ml", {"path": "/predict"}, ("/ml", "/predict")),
        ("/m", {"path": "/models"}, ("/m", "/models")),
        ("/models", {"path": "/models/a"}, ("/models", "/models/a")),
        ("", {"path": "/ml/", "root_path": "/ml"}, ("/ml", "/")),
    ],
)
def test_prefix_is_distinguished_from_a_route(setting, scope, expected):
    assert PathPrefix(setting, ["/predict", "/models/{name}"]).split_path(scope) == expected


@pytest.mark.parametrize("setting", [{"root_path": "https://a.example/ml"}, {"trusted_proxies": "proxy.example"}])
def test_invalid_prefix_or_proxy_is_rejected_at_startup(setting):
    with raises_error("invalid_value", *setting):
        ServerConfig(**setting)
