"""`bernoullinet train`: trains a model on a file, publishes it and prints its report."""

import argparse
import errno
import json
import os
from dataclasses import asdict
from pathlib import Path

from bernoullinet.cli.common.arguments import add_device_argument, add_input_argument, add_store_argument
from bernoullinet.cli.common.files import open_table
from bernoullinet.cli.common.flags import add_option_flags, parse_option_flags
from bernoullinet.cli.common.report_file import add_report_argument, write_report
from bernoullinet.settings.training import TrainSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_argument(parser)
    parser.add_argument("--model", required=True, metavar="NAME", help="The model that gets a new version.")
    add_store_argument(parser)
    add_device_argument(parser)
    parser.add_argument("--json", action="store_true", help="Print the result as JSON, and show no progress.")
    add_report_argument(parser)
    add_option_flags(parser, TrainSettings)


def run(args: argparse.Namespace) -> None:
    settings = parse_option_flags(args, TrainSettings)
    from bernoullinet.cli.common.progress import ProgressBar
    from bernoullinet.datasets.assembly import build_dataset
    from bernoullinet.html_report import model_page
    from bernoullinet.network.devices import resolve_device
    from bernoullinet.reports.text import format_report
    from bernoullinet.store.model_store import Store, build_version_path, validate_model_name
    from bernoullinet.training.pipeline import train_model

    name = validate_model_name(args.model)
    store = Store(args.models)
    device = resolve_device(args.device)
    if store.backend.is_remote:
        store.backend.initialize()
    else:
        _check_writable(Path(args.models, name).absolute())
    if settings.continue_from == "live":
        settings = settings.model_copy(update={"continue_from": store.get_live_version(name)})
    parent = store.load(name, int(settings.continue_from), device) if settings.continue_from else None
    with ProgressBar(args.signal_guard, hidden=args.json) as progress:
        progress.show_line("reading the file")
        with open_table(args.file, settings) as table:
            dataset = build_dataset(table, settings, parent=parent)
        model = train_model(
            dataset, settings, parent=parent, device=device, monitor=progress, attempts=store.record_attempt
        )

    args.signal_guard.ignore_sigint()  # so that a published version is always reported
    publication = store.publish(name, model)
    if args.json:
        print(json.dumps({"model": name, **asdict(publication), "settings": model.settings, "report": model.report}))
    else:
        print(format_report(model.report))
        path = build_version_path(name, publication.version)
        print(f"\nSaved version {publication.version} of {name} as {store.backend}/{path}")
        print(f"It is {'live' if publication.activated else 'not live'}: {publication.reason}.")
        if not publication.activated:
            print(f"To make it live: bernoullinet models {name} --promote {publication.version}")
    if args.report:
        write_report(args.report, model_page(model, name, publication.version))


def _check_writable(directory: Path) -> None:
    """Raise OSError before training starts if `directory` cannot be created or written."""
    existing_path = next(path for path in (directory, *directory.parents) if path.exists())
    if not existing_path.is_dir() or not os.access(existing_path, os.W_OK):
        raise OSError(errno.EACCES, "not a writable directory", str(existing_path))
