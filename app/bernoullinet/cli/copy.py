"""`bernoullinet copy`: copies a store between a directory and PostgreSQL."""

import argparse
from functools import partial

from bernoullinet.errors import InvalidInput, NotFoundError
from bernoullinet.settings.server import WorkerConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    location_help = "A directory or a postgresql:// URL, whose password may be in PGPASSWORD instead."
    parser.add_argument("source", metavar="SOURCE", help=f"{location_help} Stop its workers first.")
    parser.add_argument("target", metavar="TARGET", help=location_help)


def run(args: argparse.Namespace) -> None:
    from bernoullinet.jobs.database import find_job_repository, open_job_repository
    from bernoullinet.jobs.records import DATASET_METADATA_KEY
    from bernoullinet.store.checksums import load_checked_arrays
    from bernoullinet.store.copying import copy_files, copy_models, verify_files
    from bernoullinet.store.model_store import KEY_PATH, Store

    source = Store(args.source)
    target = Store(args.target)
    if str(source.backend) == str(target.backend):
        raise InvalidInput("SOURCE and TARGET are the same store", code="conflicting_settings")
    source_repository = find_job_repository(source.backend)
    specs = list(source_repository.export_specs()) if source_repository else []
    if not specs and not source.list_models():
        raise NotFoundError(f"there are no models and no jobs in {source.backend}")

    job_paths = {
        spec.job.id: [f"{spec.job.directory}/{name}" for name in source.backend.list_files(spec.job.directory)]
        for spec in specs
        if not spec.job.is_finished
    }
    array_paths = [path for paths in job_paths.values() for path in paths if path.endswith(".safetensors")]
    validator = partial(load_checked_arrays, metadata_keys=[DATASET_METADATA_KEY])
    for store in (source, target):
        verify_files(store.backend, dict.fromkeys(array_paths, validator))

    version_counts = copy_models(source, target)
    if specs:
        # With a database_url, opening a directory would migrate its jobs.
        repository = open_job_repository(WorkerConfig(database_url=None), target.backend)
        finished_ids = {spec.job.id for spec in repository.iter_jobs() if spec.job.is_finished}
        for spec in (spec for spec in specs if spec.job.id not in finished_ids):
            # The target may have a job's record but not its data, if the source directory uses the target's database.
            copy_files(source.backend, target.backend, job_paths.get(spec.job.id, []))
            repository.add_job(spec)
    model_count, version_count = len(version_counts), sum(version_counts.values())
    print(f"Copied {model_count} models, {version_count} versions and {len(specs)} jobs to {target.backend}.")
    if source.backend.read_file(KEY_PATH) not in (None, target.backend.read_file(KEY_PATH)):
        print("The target already had a different API key, which is unchanged.")
