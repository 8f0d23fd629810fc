"""`bernoullinet models`: lists, shows, promotes and deletes models and their versions."""

import argparse
import json
from typing import Any

from bernoullinet.cli.common.arguments import add_store_argument
from bernoullinet.cli.common.report_file import add_report_argument, write_report
from bernoullinet.errors import CorruptModelError, InvalidInput, quote_value
from bernoullinet.reports.text import format_metric, format_report, format_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="One model, shown with its inputs and report.")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--version", type=int, metavar="N", help="The version to show. Default: the live one.")
    action.add_argument("--promote", type=int, metavar="N", help="Make this version live, or roll back to it.")
    action.add_argument("--delete", type=int, metavar="N", help="Delete this version.")
    action.add_argument("--delete-all", action="store_true", help="Delete every version, and the model's jobs.")
    parser.add_argument("--json", action="store_true", help="Print JSON.")
    add_report_argument(parser)
    add_store_argument(parser)


def run(args: argparse.Namespace) -> None:
    from bernoullinet.html_report import model_page
    from bernoullinet.store.model_store import Store

    store = Store(args.models)
    if args.report and (args.name is None or args.delete is not None or args.delete_all):
        message = "--report requires NAME and excludes --delete, as in: bernoullinet models NAME --report FILE.html"
        raise InvalidInput(message, code="missing_field" if args.name is None else "conflicting_settings")
    if args.name is None:
        if args.delete_all or (args.version, args.promote, args.delete) != (None, None, None):
            raise InvalidInput("NAME is required, as in: bernoullinet models NAME --promote 2", code="missing_field")
        models = []
        for name in store.list_models():
            try:
                models.append(store.describe_model(name))
            except CorruptModelError as error:
                models.append({"name": name, "live": None, "versions": [], "error": str(error)})
        text = _format_model_list(models) if models else f"There are no models in {store.backend}."
        print(json.dumps({"models": models}) if args.json else text)
    elif args.delete_all:
        from bernoullinet.jobs.database import find_job_repository
        from bernoullinet.jobs.deletion import delete_model

        delete_model(store, find_job_repository(store.backend), args.name)
        print(json.dumps({"name": args.name, "deleted": "all"}) if args.json else f"Deleted {args.name}.")
    elif args.delete is not None:
        store.delete_version(args.name, args.delete)
        result = {"name": args.name, "deleted": args.delete}
        print(json.dumps(result) if args.json else f"Deleted version {args.delete} of {args.name}.")
    else:
        if args.promote is not None:
            store.promote_version(args.name, args.promote)
        version_number = store.resolve_version(args.name, args.version)
        model = store.describe_model(args.name)
        print(json.dumps(model) if args.json else _format_model_details(model, version_number))
        if args.report:
            page = model_page(store.load(args.name, version_number, "cpu"), args.name, version_number)
            write_report(args.report, page)


def _format_model_list(models: list[dict[str, Any]]) -> str:
    rows: list[list[object]] = [["model", "version", "created", "features", "test AUC", "verdict"]]
    errors = [model["error"] for model in models if "error" in model]
    for model in models:
        for version in model["versions"]:
            report = version.get("report", {})
            rows.append(
                [
                    model["name"],
                    f"{version['version']}{' (live)' if version['version'] == model['live'] else ''}",
                    version.get("created", "damaged"),
                    len(version.get("feature_names", ())) or "",
                    format_metric((report.get("test") or {}).get("auc")),
                    (report.get("evidence") or {}).get("verdict", "").replace("_", " "),
                ]
            )
            errors += [f"{model['name']}/{version['error']}"] if "error" in version else []
    return "\n".join([format_table(rows), *errors])


def _format_model_details(model: dict[str, Any], version_number: int) -> str:
    version = next(version for version in model["versions"] if version["version"] == version_number)
    if "error" in version:
        return _format_model_list([model])
    if recipe := version["recipe"]:
        inputs = f"births (the {recipe['name']} recipe)"
    else:
        inputs = ", ".join(quote_value(column["name"]) for column in version["inputs"])
    report = format_report(version["report"])
    return f"{_format_model_list([model])}\n\nVersion {version_number} takes {inputs}.\n\n{report}"
