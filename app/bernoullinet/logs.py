"""Structured logging to standard error: JSON lines, or plain text on a terminal."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime

import orjson

log = logging.getLogger("bernoullinet")
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_collect_fields(record),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps(line, default=str).decode()


class PlainFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        """Format field values as JSON, so that client-supplied text cannot inject terminal escape sequences."""
        level = [] if record.levelno <= logging.INFO else [f"{record.levelname.lower()}:"]
        fields = [f"{name}={json.dumps(value, default=str)}" for name, value in _collect_fields(record).items()]
        return " ".join([self.formatTime(record, "%H:%M:%S"), *level, record.message, *fields])


def _collect_fields(record: logging.LogRecord) -> dict[str, object]:
    context = {"request_id": request_id.get()} if request_id.get() else {}
    return {**getattr(record, "fields", {}), **context}


def configure_logging(level: str) -> None:
    is_terminal = sys.stderr.isatty()
    handler = logging.StreamHandler()
    handler.setFormatter(PlainFormatter() if is_terminal else JsonFormatter())
    server_level = "warning" if is_terminal and level == "info" else level  # hides uvicorn's startup lines
    logging.captureWarnings(True)
    library_levels = dict.fromkeys(("dbos", "asyncio", "py.warnings"), "warning") | {"python_multipart": "error"}
    for name, min_level in ({"bernoullinet": level, "uvicorn": server_level} | library_levels).items():
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(min_level.upper())


def log_event(level: int, message: str, **fields: object) -> None:
    log.log(level, message, extra={"fields": fields})
