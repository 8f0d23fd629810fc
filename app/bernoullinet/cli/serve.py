"""`bernoullinet serve`: runs the HTTP service on uvicorn."""

import argparse
import gc
import os
import sys
import tempfile
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from bernoullinet.cli.common.flags import add_option_flags, parse_option_flags
from bernoullinet.settings.server import ServerConfig, require_posix

DRAIN_TIMEOUT_SECONDS = 20
LISTENER_COUNT = 32  # libuv accepts one connection per listener per iteration, so a burst would delay health probes
RESERVED_DESCRIPTORS = 256  # in addition to two per connection: its socket and a temporary file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_option_flags(parser, ServerConfig, skip=["api_key", "predict_keys"])  # a command line is visible to other users


def run(args: argparse.Namespace) -> None:
    require_posix()
    gc.disable()  # imports create little garbage; the service re-enables it once ready
    from bernoullinet.api.gateway import Gateway

    config = _apply_descriptor_limit(parse_option_flags(args, ServerConfig))
    app = Gateway(config)  # even with several workers, so that an invalid setting is reported once
    if config.workers == 1:
        _run_uvicorn(app, config, app.service.access.key)
        return
    gc.enable()
    with tempfile.TemporaryDirectory(prefix="bernoullinet-metrics-") as metrics_directory:
        os.environ.update(config.to_environment(), PROMETHEUS_MULTIPROC_DIR=metrics_directory)
        _run_uvicorn("bernoullinet.api:app", config, app.service.access.key)


def _apply_descriptor_limit(config: ServerConfig) -> ServerConfig:
    """Raise RLIMIT_NOFILE to cover `max_connections`, and reduce `max_connections` if the hard limit is too low."""
    import resource

    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    required_count = 2 * config.max_connections + RESERVED_DESCRIPTORS
    descriptor_limit = required_count if hard_limit == resource.RLIM_INFINITY else min(required_count, hard_limit)
    if 0 <= soft_limit < descriptor_limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptor_limit, hard_limit))
    return config.model_copy(update={"max_connections": max((descriptor_limit - RESERVED_DESCRIPTORS) // 2, 16)})


def _print_banner(config: ServerConfig, port: int, key: str) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.host, config.host)
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    print(f"BernoulliNet is at {address}. Ctrl-C stops it.")
    address += config.root_path
    print(f"Page: {address}/#key={quote(key, safe='')}\nAPI:  {address}/docs\nKey:  {key}\n", flush=True)


def _run_uvicorn(app: Any, config: ServerConfig, key: str) -> None:
    from uvicorn import Config, Server
    from uvicorn.supervisors import Multiprocess

    uvicorn_config = Config(
        app,
        host=config.host,
        port=config.port,
        workers=config.workers,
        lifespan="on",
        http="bernoullinet.api.fast_path:PredictionProtocol",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=DRAIN_TIMEOUT_SECONDS,
        timeout_worker_healthcheck=30,
    )
    listener = uvicorn_config.bind_socket()
    if sys.stdout.isatty():  # after binding, or the link could send the key to another program on that port
        _print_banner(config, listener.getsockname()[1], key)
    listeners = [listener, *(listener.dup() for _ in range(LISTENER_COUNT - 1))]
    with suppress(KeyboardInterrupt):
        if config.workers > 1:
            Multiprocess(uvicorn_config, listeners).run()
        else:
            Server(uvicorn_config).run(listeners)
