"""What can go wrong with a call to Slack, and how far each of its documented errors reaches."""

from enum import Enum

from longwatch.parsers.wire import Json

from ..errors import TargetError, TargetRefusedError


class Reach(Enum):
    PASSING = "passing"  # the same call will work later
    MESSAGE = "message"  # it is about this one message, file or person
    CHANNEL = "channel"  # nothing of the kind works in this channel or thread until someone acts
    FATAL = "fatal"  # the app cannot use the method anywhere until its operator acts


# From the pages of the methods that we call, under https://docs.slack.dev/reference/methods.
_BEYOND_THE_MESSAGE = {
    Reach.PASSING: """
        accesslimited external_channel_migrating fatal_error internal_error invalid_cursor
        message_limit_exceeded org_login_required rate_limited ratelimited request_timeout
        service_unavailable team_added_to_org update_failed
    """,
    Reach.CHANNEL: """
        access_denied cannot_reply_to_message channel_is_limited_access channel_not_found
        ekm_access_denied invalid_channel is_archived is_inactive messages_tab_disabled
        method_not_supported_for_channel_type no_permission not_authorized not_in_channel
        posting_to_channel_denied restricted_action restricted_action_non_threadable_channel
        restricted_action_read_only_channel restricted_action_thread_locked
        restricted_action_thread_only_channel team_access_not_granted team_not_found thread_locked
        thread_ts_not_allowed
    """,
    Reach.FATAL: """
        account_inactive deprecated_endpoint enterprise_is_restricted feature_disabled
        file_uploads_disabled forbidden_team insecure_request invalid_auth invalid_limit
        invalid_types is_bot method_deprecated missing_args missing_argument missing_scope
        not_allowed_token_type not_authed storage_limit_reached team_disabled token_expired
        token_revoked two_factor_setup_required unknown_method user_removed_from_team
    """,
}
_REACHES = {code: reach for reach, codes in _BEYOND_THE_MESSAGE.items() for code in codes.split()}
_EXCEPTIONS = {
    ("files.info", "access_denied"): Reach.MESSAGE,
    ("files.completeUploadExternal", "access_denied"): Reach.MESSAGE,
    ("files.getUploadURLExternal", "missing_argument"): Reach.MESSAGE,
    ("users.conversations", "method_not_supported_for_channel_type"): Reach.FATAL,
}


def reach_of(method: str, code: str) -> Reach:
    """Any other code, known or not, is taken to be about the one message.

    That is the safe guess: the message is tried in other forms, and it is kept if even a plain
    notice is refused.
    """
    return _EXCEPTIONS.get((method, code)) or _REACHES.get(code, Reach.MESSAGE)


class RefusedError(TargetRefusedError):
    """Slack did not do it, and would not if asked again."""

    def __init__(self, method: str, answer: Json) -> None:
        self.code = str(answer.get("error"))[:100]
        self.reach = reach_of(method, self.code)
        needed = f" (the app needs the scope {answer['needed']})" if "needed" in answer else ""
        super().__init__(f"{method}: {self.code}{needed}")


class MessageRefusedError(RefusedError):
    """It is about this one message, file or person, so another may be taken."""


def refusal_of(method: str, answer: Json) -> RefusedError:
    refusal = RefusedError(method, answer)
    return MessageRefusedError(method, answer) if refusal.reach is Reach.MESSAGE else refusal


class OutageError(TargetError):
    """Slack cannot be reached or has a passing fault, and whether it did it is unknown."""


class NoSpareError(Exception):
    """The call was optional, and the rate limit has no room for it now."""
