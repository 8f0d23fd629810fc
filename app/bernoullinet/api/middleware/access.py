"""Authentication, authorization and rate limiting. A route requires the API key unless it is listed here."""

import hmac
import ipaddress
import logging
import math
import re
import time
from collections import Counter
from typing import Literal

from starlette.exceptions import HTTPException

from bernoullinet.api.http.context import RequestContext
from bernoullinet.api.middleware.proxies import TrustedProxies
from bernoullinet.api.serving.loaded_model import EXAMPLE_MODEL, LoadedModel
from bernoullinet.errors import ForbiddenError, InvalidInput, UnauthorizedError
from bernoullinet.logs import log_event
from bernoullinet.settings.server import ServerConfig
from bernoullinet.store.model_store import KEY_PATH, Store

MIN_KEY_LENGTH = 16
RATE_WINDOW_SECONDS = 10

_PUBLIC_PATHS = re.compile(r"|/(|(v2/)?health/(live|ready)|docs(/.*)?|openapi\.json|static/.*)")
_PREDICTION_PATHS = re.compile(r"/(predict|forecast|v2(/models/.+)?)")
_CHART_PATHS = re.compile(r"/(charts(/features)?|places)")
_LOOPBACK = r"127\.\d{1,3}\.\d{1,3}\.\d{1,3}"
_LOOPBACK_CLIENT = re.compile(rf"(::ffff:)?{_LOOPBACK}|::1")
_LOOPBACK_HOST = re.compile(rf"(localhost|{_LOOPBACK}|\[::1\])(:\d+)?".encode(), re.IGNORECASE)
_PROXY_HEADERS = frozenset((b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-real-ip", b"via"))


def get_key_requirement(path: str) -> Literal["never", "optional", "always"]:
    """Return when `path` needs a key. For "optional", the server's settings decide."""
    if _PREDICTION_PATHS.fullmatch(path) or _CHART_PATHS.fullmatch(path):
        return "optional"
    return "never" if _PUBLIC_PATHS.fullmatch(path) else "always"


class AccessControl:
    def __init__(self, config: ServerConfig, store: Store, proxies: TrustedProxies) -> None:
        self._config = config
        self._proxies = proxies
        if config.api_key is None:
            self._keys = _parse_keys("api_key", store.get_or_create_key())
            log_event(logging.INFO, f"the API key is in {store.backend}/{KEY_PATH}; `bernoullinet key` prints it")
        else:
            self._keys = _parse_keys("api_key", config.api_key.get_secret_value())
        self._predict_keys = []
        if config.predict_keys is not None:
            self._predict_keys = _parse_keys("predict_keys", config.predict_keys.get_secret_value())
        if not set(self._keys).isdisjoint(self._predict_keys):
            message = "predict_keys: one is also an api_key, which has full access. Use distinct keys."
            raise InvalidInput(message, field="predict_keys", code="conflicting_settings")
        self.key = self._keys[0].decode()
        self._request_counts: Counter[str] = Counter()  # by client, in this process's current rate limit window
        self._window_end = 0.0

    def authorize(self, context: RequestContext) -> None:
        """Record the client's permissions on `context`, or raise. Access to a particular model is checked later."""
        scheme, _, token = context.headers.get(b"authorization", b"").partition(b" ")
        token = token.strip() if scheme.lower() == b"bearer" else b""
        if _matches_any_key(token, self._keys):
            context.has_full_access = context.trusted = True
            return
        key_requirement = get_key_requirement(context.path)
        if key_requirement == "never":
            return
        if _matches_any_key(token, self._predict_keys):
            if key_requirement == "always":
                raise ForbiddenError("Authorization: this route requires the api_key, found a key from predict_keys")
            context.trusted = True
            return
        if key_requirement == "always":
            raise _build_unauthorized_error(context)
        self._authorize_anonymous(context)

    def authorize_model_name(self, context: RequestContext, name: str) -> None:
        """Call before the model lookup, so that a 401 does not reveal whether the model exists."""
        if not (context.trusted or self._is_public(name) or (context.is_local and name == EXAMPLE_MODEL)):
            raise _build_private_model_error(context)

    def authorize_version(self, context: RequestContext, model: LoadedModel) -> None:
        if not (context.trusted or self._is_public(model.name) or (context.is_local and model.is_example)):
            raise _build_private_model_error(context)

    def _is_public(self, name: str) -> bool:
        return name in self._config.public_models if self._config.public_models else self._config.public_predict

    def _authorize_anonymous(self, context: RequestContext) -> None:
        config = self._config
        context.is_local = config.local_predict is not False and _is_local(context)
        if context.is_local and config.local_predict:
            context.trusted = True
            return
        is_public = config.public_predict or (config.public_models and _PREDICTION_PATHS.fullmatch(context.path))
        if not (context.is_local or is_public):
            raise _build_unauthorized_error(context)
        self._check_rate_limit(_get_rate_limit_key(self._proxies.get_client_address(context)))

    def _check_rate_limit(self, client: str) -> None:
        """Count a request in the current fixed window. Each window starts with a new table, which bounds its size."""
        if (now := time.monotonic()) >= self._window_end:
            self._request_counts, self._window_end = Counter(), now + RATE_WINDOW_SECONDS
        self._request_counts[client] += 1
        if self._request_counts[client] > (limit := self._config.keyless_rate * RATE_WINDOW_SECONDS):
            seconds = math.ceil(self._window_end - now)
            limit_text = f"{limit:,} requests in {RATE_WINDOW_SECONDS} seconds"
            detail = f"Without an API key, the limit is {limit_text} per address. Retry in {seconds} s, or send a key."
            raise HTTPException(429, detail, {"Retry-After": str(seconds)})


def _get_rate_limit_key(address: str) -> str:
    """Return the rate-limit key for `address`. For IPv6 it is the /64 prefix, which one client controls."""
    if ":" not in address:
        return address
    try:
        ipv6_address = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(ipv6_address.ipv4_mapped or ipv6_address.packed[:8].hex())


def _matches_any_key(token: bytes, keys: list[bytes]) -> bool:
    for key in keys:  # noqa: SIM110
        if hmac.compare_digest(token, key):
            return True
    return False


def _is_local(context: RequestContext) -> bool:
    """The Host check prevents DNS rebinding. A proxy that adds no header passes too, so local access is limited."""
    return bool(
        _LOOPBACK_CLIENT.fullmatch(context.peer)
        and _LOOPBACK_HOST.fullmatch(context.headers.get(b"host", b""))
        and _PROXY_HEADERS.isdisjoint(context.headers)
    )


def _build_unauthorized_error(context: RequestContext, remedy: str = "") -> UnauthorizedError:
    actual = "a different key" if b"authorization" in context.headers else "none"
    return UnauthorizedError(f"Authorization: expected `Bearer` and the server's API key, found {actual}{remedy}")


def _build_private_model_error(context: RequestContext) -> UnauthorizedError:
    public_models = "the bundled example and those" if context.is_local else "those"
    remedy = f". The only models that need no key are {public_models} listed in `public_models`."
    return _build_unauthorized_error(context, remedy)


def _parse_keys(setting: str, text: str) -> list[bytes]:
    keys = [key.strip() for key in re.split(r"[,\n]", text) if key.strip()]
    min_length = min(map(len, keys), default=0)
    if min_length < MIN_KEY_LENGTH:
        cause = f"expected each key to have at least {MIN_KEY_LENGTH} characters, found a key with {min_length}"
        raise InvalidInput(f"{setting}: {cause}. Generate one with `openssl rand -hex 24`.", field=setting)
    return [key.encode() for key in keys]
