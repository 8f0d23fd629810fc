"""`bernoullinet jobs`: lists a store's jobs, and shows or deletes one."""

import argparse
import json

from bernoullinet.cli.common.arguments import add_store_argument
from bernoullinet.errors import InvalidInput, NotFoundError, quote_value
from bernoullinet.reports.text import format_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="One job. Default: all of them, newest first.")
    parser.add_argument("--delete", action="store_true", help="Delete this finished job and its result.")
    parser.add_argument("--json", action="store_true", help="Print JSON.")
    add_store_argument(parser)


def run(args: argparse.Namespace) -> None:
    from bernoullinet.jobs.database import find_job_repository
    from bernoullinet.jobs.deletion import delete_job
    from bernoullinet.store.model_store import Store

    if args.delete and args.id is None:
        raise InvalidInput("ID is required, as in: bernoullinet jobs ID --delete", code="missing_field")
    store = Store(args.models)
    repository = find_job_repository(store.backend)
    if args.delete:
        delete_job(store, repository, args.id)
        print(json.dumps({"deleted": args.id}) if args.json else f"Deleted job {args.id}.")
        return
    specs = ([repository.find_job(args.id)] if args.id else repository.iter_jobs()) if repository else []
    jobs = [spec.job for spec in specs if spec]
    if args.id and not jobs:
        raise NotFoundError(f"no job with id {quote_value(args.id)} exists")
    if args.json:
        documents = [job.model_dump(mode="json") for job in jobs]
        print(json.dumps(documents[0] if args.id else {"jobs": documents}))
    else:
        columns = ["id", "kind", "state", "created", "model", "version", "error"]
        rows: list[list[object]] = [[getattr(job, column) or "" for column in columns] for job in jobs]
        print(format_table([[*columns], *rows]) if jobs else f"There are no jobs in {store.backend}.")
