"""Errors that are not our bugs. Each says in one message what is wrong."""


class LongwatchError(Exception):
    code = "error"
    status = 500


class ConfigError(LongwatchError):
    code, status = "bad_config", 400


class BadRequestError(LongwatchError):
    code, status = "bad_request", 400


class UnsupportedError(BadRequestError):
    """The agent lacks what was asked for."""

    code = "not_supported"


class ForbiddenError(LongwatchError):
    code, status = "forbidden", 403


class MissingError(LongwatchError):
    code, status = "not_found", 404


class ConflictError(LongwatchError):
    code, status = "conflict", 409


class ChangedError(ConflictError):
    """What the request was meant for is no longer as its sender saw it."""

    code = "changed"


class InTheWayError(ConflictError):
    """Something that is no part of the work keeps it from landing, for as long as that lasts."""


class DamagedError(LongwatchError):
    code, status = "damaged", 409


class GoneError(LongwatchError):
    code, status = "gone", 410


class TooLargeError(LongwatchError):
    code, status = "too_large", 413


class BusyError(LongwatchError):
    code, status = "busy", 429


class UnavailableError(LongwatchError):
    code, status = "unavailable", 503


class DiskError(LongwatchError):
    code, status = "disk", 507


class CannotStartError(LongwatchError):
    """An agent's process could not be made, and trying again would not help."""

    code, status = "cannot_start", 400


class CannotConfineError(CannotStartError):
    code = "cannot_confine"

    def __init__(self, message: str, cause: str = "", remedy: str = "") -> None:
        super().__init__(message)
        self.cause, self.remedy = cause, remedy  # `doctor` shows these apart.


class FleetDownError(LongwatchError):
    """The fleet's server cannot be reached, or cannot do its work."""

    code, status = "fleet_unreachable", 502


class HostDownError(LongwatchError):
    """Another host did not answer. What was asked of it may still have been done."""

    code, status = "host_unreachable", 502


class ForgeError(LongwatchError):
    """A forge or a git remote cannot be used now. What was asked may still have been done."""

    code, status = "forge_unreachable", 502


class ForgeRefusedError(ConflictError):
    """A forge has said no to this one request."""

    code = "forge_refused"

    def __init__(self, message: str, answer: int = 0) -> None:
        super().__init__(message)
        self.answer = answer  # This is its HTTP status.


class TargetError(Exception):
    """Whatever we deliver to, such as Slack, cannot be reached or has a passing fault."""


class TargetRefusedError(TargetError):
    """The target said no, and would say so again until someone acts."""


def error_for(code: str, detail: str) -> LongwatchError:
    """The error that another host told of."""
    kinds = [LongwatchError]
    for kind in kinds:
        if kind.code == code:
            return kind(detail)
        kinds += [child for child in kind.__subclasses__() if child.__module__ == __name__]
    return LongwatchError(detail)
