"""Reverse proxy support: the path prefix, the scheme and the client address."""

from collections.abc import Collection
from ipaddress import ip_network

from starlette.types import Scope
from uvicorn.middleware.proxy_headers import _TrustedHosts

from bernoullinet.api.http.context import RequestContext
from bernoullinet.settings.server import ServerConfig


class TrustedProxies:
    def __init__(self, config: ServerConfig) -> None:
        networks = [network for network in map(ip_network, config.trusted_proxies) if network.version == 4]
        # A dual-stack socket reports an IPv4 peer as an IPv4-mapped IPv6 address.
        mapped_networks = [f"::ffff:{network.network_address}/{96 + network.prefixlen}" for network in networks]
        self._trusted_hosts = _TrustedHosts([*config.trusted_proxies, *mapped_networks])

    def get_client_address(self, context: RequestContext) -> str:
        """Return the last address in X-Forwarded-For that is not a trusted proxy, or else the peer's address."""
        hops = context.headers.get(b"x-forwarded-for")
        if hops is None or context.peer not in self._trusted_hosts:
            return context.peer
        return self._trusted_hosts.get_trusted_client_address(hops.decode("latin-1"))[0][:64] or context.peer

    def get_scheme(self, context: RequestContext, default: str) -> str:
        forwarded_scheme = context.headers.get(b"x-forwarded-proto")
        if forwarded_scheme in (b"http", b"https") and context.peer in self._trusted_hosts:
            return forwarded_scheme.decode()
        return default


class PathPrefix:
    """The `root_path` prefix, which a proxy may strip or keep. One that matches a route (/models) must be stripped."""

    def __init__(self, root_path: str, routes: Collection[str]) -> None:
        self.root_path = root_path
        first_segments = {route.split("/")[1] for route in routes}
        self.strippable = root_path if root_path and root_path.split("/")[1] not in first_segments else ""

    def split_path(self, scope: Scope) -> tuple[str, str]:
        """Return the prefix and the route path without a trailing slash. The path is empty for the bare prefix."""
        path: str = scope["path"]
        server_root_path = scope.get("root_path", "")  # uvicorn's --root-path, which it prepends to every path
        strippable = server_root_path or self.strippable
        if f"{path}/".startswith(f"{strippable}/"):
            path = path.removeprefix(strippable)
        return server_root_path.rstrip("/") or self.root_path, path if path == "/" else path.removesuffix("/")
