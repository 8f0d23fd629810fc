"""The HTTP service. `uvicorn bernoullinet.api:app` serves it, configured by environment variables."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from bernoullinet.api.gateway import Gateway
    from bernoullinet.settings.server import ServerConfig

    app = globals()["app"] = Gateway(ServerConfig())
    return app
