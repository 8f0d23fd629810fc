"""`bernoullinet import`: publishes a model file as the next version of a model."""

import argparse
import json
import shutil
from dataclasses import asdict
from pathlib import Path

from bernoullinet.cli.common.arguments import add_store_argument
from bernoullinet.cli.common.files import open_input


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="A BernoulliNet .safetensors file; - is standard input.")
    parser.add_argument("--model", required=True, metavar="NAME", help="The model that gets a new version.")
    parser.add_argument(
        "--activate",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="Activate it under the same rules as a trained version. Default: yes.",
    )
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")
    add_store_argument(parser)


def run(args: argparse.Namespace) -> None:
    from bernoullinet.store.model_file import load_model
    from bernoullinet.store.model_store import Store, validate_model_name
    from bernoullinet.store.temporary import create_temporary_directory

    name = validate_model_name(args.model)
    with open_input(args.file) as file, create_temporary_directory() as directory:
        temporary_path = Path(directory, "model")  # safetensors reads by path only
        file.seek(0)
        with temporary_path.open("wb") as target:
            shutil.copyfileobj(file, target)
        model = load_model(temporary_path, "cpu", name="the input" if args.file == "-" else Path(args.file).name)
    publication = Store(args.models).publish(name, model, activate=args.activate)
    if args.json:
        print(json.dumps({"model": name, **asdict(publication)}))
    else:
        status = "live" if publication.activated else "not live"
        print(f"Saved version {publication.version} of {name}. It is {status}: {publication.reason}.")
