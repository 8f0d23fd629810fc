"""Opens a store's job database, and ensures that all processes sharing the store use the same one."""

from bernoullinet.jobs.records import may_have_jobs
from bernoullinet.jobs.repository import JobRepository
from bernoullinet.settings.server import WorkerConfig
from bernoullinet.store.backends import SQLITE_PATH, StorageBackend, StoreUnavailableError, make_bytes_writer
from bernoullinet.store.backends.database import create_postgres_engine, format_redacted_url

DATABASE_MARKER_PATH = ".state/database"  # names the PostgreSQL database that holds a model directory's jobs


def open_job_repository(config: WorkerConfig, backend: StorageBackend) -> JobRepository:
    if backend.is_remote or config.database_url is None:
        require_same_database(config, backend)
        return JobRepository(backend, backend.open_database())
    repository = JobRepository(backend, create_postgres_engine(config.database_url.get_secret_value()))
    with repository.open_client():  # connect first, so that a wrong URL writes no marker
        backend.write_file(DATABASE_MARKER_PATH, make_bytes_writer(format_redacted_url(repository.engine).encode()))
    if backend.get_revision(SQLITE_PATH):  # migrate its jobs: no worker will read it again
        for spec in JobRepository(backend, backend.open_database()).export_specs():
            repository.add_job(spec)
        for suffix in ("", "-wal", "-shm"):
            backend.remove_file(SQLITE_PATH + suffix)
    return repository


def find_job_repository(backend: StorageBackend) -> JobRepository | None:
    """Open the database that already holds a store's jobs, if any. Never migrate them to `database_url`."""
    if not may_have_jobs(backend):
        return None
    config = WorkerConfig() if backend.get_revision(DATABASE_MARKER_PATH) else WorkerConfig(database_url=None)
    return open_job_repository(config, backend)


def require_same_database(config: WorkerConfig, backend: StorageBackend) -> None:
    """Raise StoreUnavailableError if `config` selects SQLite while the store's workers use PostgreSQL."""
    if config.database_url or backend.is_remote:
        return
    if database := (backend.read_file(DATABASE_MARKER_PATH) or b"").decode():
        raise StoreUnavailableError(
            f"The workers of this model directory read their jobs from {database}. "
            "Set BERNOULLINET_DATABASE_URL to its URL. "
            f"To revert to SQLite, remove {DATABASE_MARKER_PATH} from the directory and start a worker without the URL."
        )
