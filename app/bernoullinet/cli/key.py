"""`bernoullinet key`: prints a store's API key, which a PostgreSQL store has in no file."""

import argparse

from bernoullinet.cli.common.arguments import add_store_argument
from bernoullinet.errors import NotFoundError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)


def run(args: argparse.Namespace) -> None:
    from bernoullinet.store.model_store import KEY_PATH, Store

    store = Store(args.models)
    if not store.backend.get_revision(KEY_PATH):
        raise NotFoundError(
            f"{store.backend} has no API key. A server started without BERNOULLINET_API_KEY creates one."
        )
    print(store.get_or_create_key())
