"""What the store raises. Errors of the disk itself are passed on as `OSError`."""

from pathlib import Path


class StoreError(Exception):
    pass


class InvalidIdError(StoreError, ValueError):
    pass


class NotFoundError(StoreError, LookupError):
    pass


class RemovedError(NotFoundError):
    """The session's directory was removed while it was open, and another may have its name."""


class AlreadyExistsError(StoreError):
    pass


class LockedError(StoreError):
    """Another writer holds the file."""


class CorruptError(StoreError):
    def __init__(self, path: Path, line: int | None, reason: str) -> None:
        super().__init__(f"{path}{f', line {line}' if line else ''} is damaged: {reason}")
        self.path, self.line, self.reason = path, line, reason


class NewerFormatError(StoreError):
    def __init__(self, path: Path, version: int, supported: int) -> None:
        super().__init__(
            f"{path} has format version {version}, and this longwatch reads up to {supported}; "
            "upgrade longwatch"
        )
        self.path, self.version = path, version
