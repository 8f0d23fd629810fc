"""Arguments shared by several commands."""

import argparse
import os


def add_input_argument(parser: argparse.ArgumentParser) -> None:
    formats = "CSV, TSV, xlsx, Parquet, JSON Lines, JSON, .npy, AAF or Astro-Databank XML"
    parser.add_argument("file", metavar="FILE", help=f"{formats}; - is standard input.")


def add_store_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--models",
        metavar="DIR|URL",
        default=os.environ.get("BERNOULLINET_MODELS") or "models",
        help="The model directory, or a postgresql:// URL. Default: BERNOULLINET_MODELS, or else ./models.",
    )


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=("auto", "cpu", "cuda"),
        default=os.environ.get("BERNOULLINET_DEVICE") or "auto",
        help="The compute device. Default: BERNOULLINET_DEVICE, or else auto.",
    )
