"""Readable on a terminal, JSON elsewhere. Prompts, answers and secrets are never passed to it."""

import logging
import logging.handlers
import os
import sys

import structlog

MAX_LOG_FILE_BYTES = 10 * 1024 * 1024
_SYSLOG_PRIORITIES = {"DEBUG": 7, "INFO": 6, "WARNING": 4, "ERROR": 3, "CRITICAL": 2}


class _JournalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"<{_SYSLOG_PRIORITIES.get(record.levelname, 6)}>{super().format(record)}"


def configure_logging(level: str, file: str | None = None) -> None:
    handler: logging.Handler = logging.StreamHandler(sys.stderr)
    if file:
        handler = logging.handlers.RotatingFileHandler(
            file, maxBytes=MAX_LOG_FILE_BYTES, backupCount=1, encoding="utf-8"
        )
    elif _stderr_is_the_journal():
        handler.setFormatter(_JournalFormatter())
    logging.raiseExceptions = False  # a full disk or a closed terminal must not stop the work
    logger = logging.getLogger("longwatch")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.DEBUG)

    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if sys.stderr.isatty() and not file:
        renderer = structlog.dev.ConsoleRenderer(
            colors=not os.environ.get("NO_COLOR"),
            exception_formatter=structlog.dev.plain_traceback,  # the others print local variables
        )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: logger,
    )


def _stderr_is_the_journal() -> bool:
    stream = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
