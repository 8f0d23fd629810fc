"""The loaded models, synchronized with the store."""

import asyncio
import logging
import threading
import time

from bernoullinet.api.serving.loaded_model import LoadedModel
from bernoullinet.api.serving.metrics import Metrics
from bernoullinet.errors import (
    BernoulliError,
    CorruptModelError,
    NotFoundError,
    StorageFullError,
    UnavailableError,
    quote_value,
)
from bernoullinet.logs import log_event
from bernoullinet.store.backends import StoreUnavailableError
from bernoullinet.store.model_store import Store, validate_model_name

MAX_CACHED_VERSIONS = 16  # non-live versions that stay loaded
RETRY_SECONDS = 2  # between attempts to load a corrupt model, which may be repaired in place
STABLE_MTIME_SECONDS = 3  # exceeds any file system's mtime resolution, so an older mtime is reliable
POLL_TIMEOUT_SECONDS = 3  # a database that takes longer to list its changes counts as unavailable


class ModelRegistry:
    """A version is loaded and warmed up before it replaces another. In-flight requests keep their original version."""

    def __init__(self, store: Store, device: str, metrics: Metrics) -> None:
        self._store = store
        self._device = device
        self._metrics = metrics
        self.live: dict[str, LoadedModel] = {}
        self.versions: dict[str, list[int]] = {}  # each model's version numbers at its last refresh
        self.load_errors: dict[str, str] = {}  # why each failed model's live version could not be loaded
        self._version_cache: dict[tuple[str, int], LoadedModel] = {}
        self._stable_mtimes: dict[str, int] = {}
        self._next_retry = 0.0
        self._load_lock = threading.RLock()
        self._store_opened = False
        self._store_was_read = False
        self._store_unavailable = False
        self._poll_start: float | None = None  # the start time of the pending database poll, if any

    def get_loaded(self, name: str | None, version: int | None) -> LoadedModel | None:
        loaded_model = self.live.get(name or "")
        if loaded_model is not None and (version is None or version == loaded_model.version):
            return loaded_model
        return self._version_cache.get((name or "", version or 0))

    def list_loaded(self) -> list[LoadedModel]:
        """Return every version that this process holds in memory."""
        return [*self._version_cache.copy().values(), *self.live.copy().values()]

    async def get_or_load(self, name: str, version: int | None = None) -> LoadedModel:
        if loaded_model := self.get_loaded(name, version):
            return loaded_model
        self.require_store()
        return await asyncio.to_thread(self._find_version, name, version)

    def require_store(self) -> None:
        """Raise StoreUnavailableError immediately, instead of blocking on an unavailable store."""
        poll_start = self._poll_start
        if self._store_unavailable or (poll_start is not None and time.monotonic() - poll_start > POLL_TIMEOUT_SECONDS):
            message = "The model and job store is unavailable. See the server log."
            raise StoreUnavailableError(message, code="store_unavailable")

    def get_unready_reason(self, default_model: str | None) -> str | None:
        """Return why this server should receive no traffic, or None. The text is safe to show anonymous clients."""
        if not self._store_was_read:
            return "The model store has not been read successfully yet. See the server log."
        if self._store_unavailable and not self._store.backend.is_remote:  # a database outage affects all replicas
            return "The model directory is missing."
        if default_model is None or default_model in self.live:
            return None
        if default_model in self.load_errors:
            return "The default model could not be loaded. GET /models gives the error."
        return "The model named by default_model does not exist. GET /models lists the available models."

    def refresh_all(self) -> None:
        """Synchronize every model with the store. While the store is unavailable, the loaded models keep serving."""
        try:
            self._apply_changes(self._poll_changes())
        except StoreUnavailableError as error:
            if not self._store_unavailable:
                backend = str(self._store.backend)
                log_event(logging.ERROR, "the store cannot be reached", store=backend, error=str(error))
            self._store_unavailable = True
        else:
            self._store_unavailable = False
            self._store_was_read = True

    def refresh_model(self, name: str) -> None:
        """Synchronize one model with the store. If its live version is corrupt, the loaded version keeps serving."""
        with self._load_lock:
            for key, cached_model in list(self._version_cache.items()):
                if key[0] == name and not self._is_current(cached_model):
                    del self._version_cache[key]
            try:
                version = self._store.get_live_version(name)
                self.versions[name] = self._store.list_versions(name)
                loaded_model = self.live.get(name)
                if loaded_model is None or loaded_model.version != version or not self._is_current(loaded_model):
                    self.live[name] = self._version_cache.get((name, version)) or self._load_version(name, version)
                    self._version_cache.pop((name, version), None)
                    log_event(logging.INFO, "model live", model=name, version=version)
                self.load_errors.pop(name, None)
            except NotFoundError:
                if not self._store.list_versions(name):
                    self.live.pop(name, None)
                    self.versions.pop(name, None)
                    self.load_errors.pop(name, None)
            except StoreUnavailableError:  # not an error of this model
                raise
            except (BernoulliError, OSError, MemoryError) as error:
                if self.load_errors.get(name) != str(error):
                    log_event(logging.ERROR, "model not loaded", model=name, error=str(error))
                self.load_errors[name] = str(error)

    def _poll_changes(self) -> dict[str, int]:
        self._poll_start = time.monotonic() if self._store.backend.is_remote else None
        try:
            if not self._store_opened:
                self._store.backend.initialize()
                self._store_opened = True
            return self._store.list_modification_times()
        except (StorageFullError, OSError) as error:
            raise StoreUnavailableError(str(error), code="store_unavailable") from None
        finally:
            self._poll_start = None

    def _apply_changes(self, changes: dict[str, int]) -> None:
        should_retry = time.monotonic() >= self._next_retry
        if should_retry:
            self._next_retry = time.monotonic() + RETRY_SECONDS
        for name in changes.keys() | self.live.keys() | self.load_errors.keys():
            mtime_ns = changes.get(name, 0)
            if self._stable_mtimes.get(name) != mtime_ns or (should_retry and name in self.load_errors):
                self.refresh_model(name)
                self._stable_mtimes[name] = mtime_ns if abs(time.time() - mtime_ns / 1e9) > STABLE_MTIME_SECONDS else -1

    def _find_version(self, name: str, version: int | None) -> LoadedModel:
        validate_model_name(name)
        with self._load_lock:
            self.refresh_model(name)
            loaded_model = self.live.get(name)
            if loaded_model is not None and version in (None, loaded_model.version):
                return loaded_model
            if version is None and name not in self.load_errors:
                raise NotFoundError(f"model: there is no model named {quote_value(name)}")
            try:
                if version is None:
                    raise CorruptModelError(self.load_errors[name])
                loaded_model = self._version_cache.get((name, version)) or self._load_version(name, version)
                self._version_cache[name, version] = loaded_model
            except CorruptModelError as error:
                raise UnavailableError(f"model {quote_value(name)} is not ready: {error}", code=error.code) from None
            if len(self._version_cache) > MAX_CACHED_VERSIONS:
                del self._version_cache[next(iter(self._version_cache))]
            return loaded_model

    def _load_version(self, name: str, version: int) -> LoadedModel:
        revision = self._store.get_revision(name, version)
        model = self._store.load(name, version, self._device, with_row_hashes=False)
        model.predictor.warm_up()
        if model.signature.recipe is not None:
            from bernoullinet.charts.recipes import precompile

            precompile(model.signature.recipe)
        return LoadedModel(name, version, model, revision, self._metrics)

    def _is_current(self, loaded_model: LoadedModel) -> bool:
        return self._store.get_revision(loaded_model.name, loaded_model.version) == loaded_model.revision
