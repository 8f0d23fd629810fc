"""Server and worker settings. Each is a command-line flag and a BERNOULLINET_* environment variable."""

import ipaddress
import os
import re
import sys
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError
from pydantic_core import PydanticUseDefault

from bernoullinet.errors import InvalidInput, UnavailableError
from bernoullinet.settings.base import Options, convert_validation_error

MiB = 2**20

Count = Annotated[int, Field(ge=1)]


def require_posix() -> None:
    if sys.platform == "win32":
        raise UnavailableError("Servers and workers run on Linux and macOS. On Windows, start them in WSL or Docker.")


def _parse_list(value: object) -> object:
    items = value.split(",") if isinstance(value, str) else value
    return [str(item).strip().rstrip("/") for item in items if item] if isinstance(items, list | tuple) else items


StringList = Annotated[tuple[str, ...], BeforeValidator(_parse_list)]


def _normalize_root_path(path: str) -> str:
    path = f"/{path.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", path, re.ASCII):
        raise ValueError("expected a path such as /bernoulli, of letters, digits and . _ ~ -")
    return path


def _validate_networks(items: tuple[str, ...]) -> tuple[str, ...]:
    for item in items:
        ipaddress.ip_network(item)
    return items


def _ignore_kubernetes_port(value: object) -> object:
    """Ignore the tcp:// URL that Kubernetes puts in BERNOULLINET_PORT when a Service is named bernoullinet."""
    if isinstance(value, str) and value.startswith("tcp://"):
        raise PydanticUseDefault
    return value


def _format_variable(value: object) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return ",".join(value) if isinstance(value, tuple) else "" if value is None else str(value)


class WorkerConfig(Options):
    """Worker settings. Every server has them too."""

    model_config = ConfigDict(allow_inf_nan=True)

    models: Annotated[str, BeforeValidator(str), Field(repr=False)] = "models"
    """The model directory, or a postgresql:// URL to store the models and jobs in that database."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device that runs the networks. auto uses a GPU if one is available and estimated to be faster."""
    threads: Count | None = None
    """The maximum compute threads per process. By default one per available core, within a container's CPU quota. The
    library and every command also read BERNOULLINET_THREADS."""
    database_url: SecretStr | None = None
    """A PostgreSQL URL for the job records only. By default they are stored with the models."""
    concurrent_jobs: Count = 1
    """The number of short jobs, and of long jobs, that a worker runs at once. The last worker to start sets it for
    all."""
    worker_timeout: Annotated[float, Field(ge=1)] = 30
    """The seconds without a heartbeat after which a worker's jobs are reassigned."""
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 1
    """The minimum interval between a job's checkpoints. It grows if they would take over 5% of the job's time."""
    keep_jobs_days: Annotated[float, Field(ge=0)] = 30
    """The retention period of a finished job's record and Idempotency-Key. Its model is not deleted."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The minimum level to log. Successful predictions and health probes are logged at debug."""

    def __init__(self, **values: Any) -> None:
        """A field that `values` omits is read from its environment variable, unless that is empty."""
        variables = {name.upper(): value for name, value in os.environ.items() if value}
        environment_values = {
            name: variables[variable]
            for name in type(self).model_fields
            if (variable := f"BERNOULLINET_{name.upper()}") in variables
        }
        try:
            super().__init__(**environment_values | values)
        except ValidationError as error:
            raise convert_validation_error(error) from None
        if self.database_url and not re.match(r"postgres(ql)?(\+\w+)?://", self.database_url.get_secret_value()):
            raise InvalidInput("database_url: expected a URL that starts with postgresql://", field="database_url")

    def to_environment(self) -> dict[str, str]:
        """Return the environment variables that pass these settings to a child process."""
        return {f"BERNOULLINET_{name.upper()}": _format_variable(value) for name, value in self}


class ServerConfig(WorkerConfig):
    """Server settings."""

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Field(ge=0, le=65_535), BeforeValidator(_ignore_kubernetes_port)] = 8000
    """The port to listen on."""
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    """The number of server processes."""
    train: bool = True
    """Run a training worker with the server. Otherwise jobs stay queued for `bernoullinet worker`."""
    default_model: str | None = None
    """The model to use when a prediction request names none."""
    api_key: SecretStr | None = None
    """The API key, of 16 characters or more, or several separated by commas. By default the first start generates
    one."""
    predict_keys: SecretStr | None = None
    """Comma-separated keys that may only predict and compute charts."""
    public_models: StringList = ()
    """The only models that any client may query without a key."""
    public_predict: bool = False
    """Allow any client to predict and compute charts without a key."""
    local_predict: bool | None = None
    """Local clients' access without a key: all models if true, none if false. By default the example and charts."""
    keyless_rate: Count = 50
    """The requests per second that one address (or IPv6 /64) may send without a key, averaged over 10 seconds."""
    root_path: Annotated[str, AfterValidator(_normalize_root_path)] = ""
    """The prefix under which a proxy serves this service, such as /bernoulli."""
    trusted_proxies: Annotated[StringList, AfterValidator(_validate_networks)] = ("127.0.0.1", "::1")
    """The addresses or networks whose X-Forwarded-For and X-Forwarded-Proto headers are trusted."""
    cors_origins: StringList = ()
    """The origins allowed to make cross-origin requests, such as https://app.example.com."""
    max_predict_bytes: Count = 64 * MiB
    """The maximum size of a prediction request. An xlsx or Parquet file may unpack to 16 times this. All predictions in
    progress may use 8 times this much memory, and at least 512 MiB, which holds about 5 million rows."""
    max_train_bytes: Count = 1024 * MiB
    """The maximum size of a training request. It may unpack to 4 times this, and all uploads may total twice this."""
    max_parameters: Count = 10_000_000
    """The maximum parameter count of a network."""
    max_waiting_jobs: Count = 100
    """The maximum number of queued jobs."""
    max_waiting_predictions: Count = 1024
    """The maximum number of queued prediction requests. Clients without a key have a separate quota: a quarter as many
    requests, five eighths as much memory and half as many threads."""
    max_connections: Count = 4096
    """The maximum open connections per server process, within its limit on open files. Keyless ones are closed
    first."""
    client_timeout: Annotated[float, Field(gt=0, le=86_400)] = 30
    """The timeout in seconds for a request's headers, each 64 KiB of its body, and each 128 KiB of its response."""
