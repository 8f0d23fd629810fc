"""`bernoullinet worker`: runs a job worker, or checks the health of this host's workers."""

import argparse
import socket

from bernoullinet.cli.common.flags import add_option_flags, parse_option_flags
from bernoullinet.errors import UnavailableError
from bernoullinet.settings.server import WorkerConfig, require_posix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check", action="store_true", help="Start no worker; fail unless one on this host has a recent heartbeat."
    )
    add_option_flags(parser, WorkerConfig)


def run(args: argparse.Namespace) -> None:
    require_posix()
    config = parse_option_flags(args, WorkerConfig)
    if args.check:
        _check_health(config)
        return
    from bernoullinet.jobs.worker import Worker
    from bernoullinet.logs import configure_logging

    configure_logging(config.log_level)
    Worker(config).run()


def _check_health(config: WorkerConfig) -> None:
    from bernoullinet.jobs.heartbeat import count_workers
    from bernoullinet.store.model_store import Store

    store = Store(config.models)
    if not count_workers(store, socket.gethostname()):
        raise UnavailableError(f"no worker on this host has a recent heartbeat in {store.backend}")
