"""The components of a running server, and their startup and shutdown."""

import asyncio
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial

from starlette.requests import Request

from bernoullinet.api.http import json_scan
from bernoullinet.api.http.context import RequestContext
from bernoullinet.api.http.limits import create_prediction_quotas, create_upload_quota
from bernoullinet.api.middleware.access import AccessControl
from bernoullinet.api.middleware.proxies import TrustedProxies
from bernoullinet.api.serving.batching import Batcher
from bernoullinet.api.serving.loaded_model import LoadedModel
from bernoullinet.api.serving.metrics import Metrics
from bernoullinet.api.serving.registry import ModelRegistry
from bernoullinet.api.serving.runtime_tuning import tune_runtime
from bernoullinet.errors import InvalidInput
from bernoullinet.jit.thread_pool import THREAD_COUNT
from bernoullinet.jobs.embedded import EmbeddedWorker
from bernoullinet.jobs.queue import JobQueue
from bernoullinet.logs import log, log_event
from bernoullinet.network.devices import resolve_device
from bernoullinet.settings.server import ServerConfig
from bernoullinet.store.model_store import Store
from bernoullinet.store.temporary import remove_orphaned_directories

POLL_SECONDS = 0.4
WARM_UP_DELAY_SECONDS = 0.3  # keeps the background warm-up from delaying readiness and the first responses


class Service:
    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self.device = resolve_device(config.device)
        self._store = store = Store(config.models)
        self.proxies = TrustedProxies(config)
        self.access = AccessControl(config, store, self.proxies)
        self.metrics = Metrics()
        self.executor = ThreadPoolExecutor(max(THREAD_COUNT, 2), thread_name_prefix="predict")
        self.batcher = Batcher(self.executor)
        self.registry = ModelRegistry(store, self.device, self.metrics)
        self.stopping = threading.Event()
        self.worker = EmbeddedWorker(config, store, self.stopping)
        self._jobs = JobQueue(config, store, self.worker.notify_worker)
        self.prediction_quotas = create_prediction_quotas(config)
        self.upload_quota = create_upload_quota(config)

    @property
    def store(self) -> Store:
        """The model store. Like `jobs`, it raises immediately while the store is unavailable, instead of blocking."""
        self.registry.require_store()
        return self._store

    @property
    def jobs(self) -> JobQueue:
        self.registry.require_store()
        return self._jobs

    def resolve_model_name(self, requested_name: str | None) -> str:
        name = requested_name or self.config.default_model
        if name is None:
            raise InvalidInput("model: required, since no default_model is set", field="model", code="missing_field")
        return name

    async def resolve_model(self, context: RequestContext, name: str | None, version: int | None) -> LoadedModel:
        """Return the requested model version, if the client is authorized to use it."""
        name = self.resolve_model_name(name)
        self.access.authorize_model_name(context, name)
        loaded_model = await self.registry.get_or_load(name, version)
        self.access.authorize_version(context, loaded_model)
        return loaded_model

    @asynccontextmanager
    async def run_lifespan(self, load_routes: Callable[[], object], _: object) -> AsyncIterator[None]:
        """Start the components, and stop them on exit. `load_routes` is called during the background warm-up."""
        json_scan.load_kernels()
        self.registry.refresh_all()
        tune_runtime()
        self._install_signal_handlers()
        threading.Thread(target=self._poll_store, name="model watcher", daemon=True).start()
        warm_up_thread = threading.Thread(target=self._warm_up, args=(load_routes,), name="warm-up", daemon=True)
        warm_up_thread.start()
        log_event(logging.INFO, "ready", models=sorted(self.registry.live), device=self.device)
        try:
            yield
        finally:
            self.stopping.set()
            await asyncio.to_thread(warm_up_thread.join, 5)
            await asyncio.to_thread(self.worker.join)
            self.executor.shutdown(wait=False)

    def _install_signal_handlers(self) -> None:
        """Set `stopping` on SIGTERM and SIGINT, since open event streams would delay uvicorn's lifespan shutdown."""
        if threading.current_thread() is not threading.main_thread():
            return
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            if callable(handler := signal.getsignal(signal_number)):
                signal.signal(signal_number, partial(self._handle_signal, handler))

    def _handle_signal(self, handler: Callable[..., object], *arguments: object) -> None:
        self.stopping.set()
        handler(*arguments)

    def _poll_store(self) -> None:
        parent = multiprocessing.parent_process()
        while not self.stopping.wait(POLL_SECONDS):
            if parent and not parent.is_alive():  # an orphan would block the port on restart
                os.kill(os.getpid(), signal.SIGTERM)
            self.metrics.flush()  # the other server processes also report this process's counts
            try:
                self.registry.refresh_all()
            except Exception:
                log.exception("the model store could not be read")

    def _warm_up(self, load_routes: Callable[[], object]) -> None:
        """Preload what the FastAPI routes, the first job and the first model's predictions need."""
        remove_orphaned_directories()
        if self.stopping.wait(WARM_UP_DELAY_SECONDS):
            return
        load_routes()
        if self.config.train:
            self.worker.start()
            from bernoullinet.network.predictor import warm_up_prediction
            from bernoullinet.training import pipeline  # noqa: F401

            warm_up_prediction()
            self._jobs.warm_up()
        tune_runtime()


def get_service(request: Request) -> Service:
    return request.scope["service"]
