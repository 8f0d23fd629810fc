"""`bernoullinet export`: writes a saved version as ONNX or as a safetensors model file."""

import argparse
import sys

from bernoullinet.cli.common.arguments import add_store_argument
from bernoullinet.cli.common.files import open_output
from bernoullinet.errors import InvalidInput


def add_arguments(parser: argparse.ArgumentParser) -> None:
    name_group = parser.add_mutually_exclusive_group(required=True)
    name_group.add_argument("name", nargs="?", metavar="NAME", help="The model to export.")
    name_group.add_argument("--model", metavar="NAME", help="An alternative to the positional NAME.")
    parser.add_argument("--version", type=int, metavar="N", help="Its version. Default: the live one.")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="The output file; - is standard output. Default: NAME-VERSION.FORMAT."
    )
    parser.add_argument(
        "--format", choices=("onnx", "safetensors"), help="Default: onnx, unless the output ends in .safetensors."
    )
    parser.add_argument(
        "--dtype",
        choices=("float32", "float64"),
        help="The ONNX input's type. Default: float32, unless that is too coarse for a feature.",
    )
    add_store_argument(parser)


def run(args: argparse.Namespace) -> None:
    from bernoullinet.store.model_store import Store

    store, name = Store(args.models), args.name or args.model
    version = store.get_live_version(name) if args.version is None else args.version
    export_format = args.format or ("safetensors" if (args.output or "").lower().endswith(".safetensors") else "onnx")
    if export_format == "onnx":
        from bernoullinet.store.onnx_export import to_onnx

        content = to_onnx(store.load(name, version, "cpu", with_row_hashes=False), args.dtype)
    elif args.dtype:
        raise InvalidInput("--dtype applies only to --format onnx", code="conflicting_settings", field="dtype")
    else:
        content = store.export_version(name, version)
    target = args.output or f"{name}-{version}.{export_format}"
    with open_output(target) as file:
        file.write(content)
    if target != "-":
        print(f"Wrote version {version} of {name} to {target}", file=sys.stderr)
