"""The errors that Slack documents for each method that we call, by how far each reaches."""

from longwatch.supervisor.slack.errors import Reach


def _classed(passing="", message="", channel="", fatal=""):
    listed = zip(Reach, (passing, message, channel, fatal), strict=True)
    return {code: reach for reach, codes in listed for code in codes.split()}


ANY_METHOD = "*"
_BAD_CONTENT = """
    invalid_blocks invalid_blocks_format markdown_text_conflict msg_too_long no_text
    too_many_attachments
"""
_BAD_METADATA = """
    invalid_metadata_format invalid_metadata_schema metadata_must_be_sent_from_app
    metadata_too_large
"""
_BAD_RANGE = "invalid_metadata_filter_keys invalid_ts_latest invalid_ts_oldest"

# From the page of each method that we call, under https://docs.slack.dev/reference/methods.
DOCUMENTED = {
    ANY_METHOD: _classed(
        passing="""
            accesslimited fatal_error internal_error org_login_required ratelimited
            request_timeout service_unavailable team_added_to_org
        """,
        message="""
            invalid_arg_name invalid_arguments invalid_array_arg invalid_charset invalid_form_data
            invalid_post_type missing_post_type
        """,
        channel="access_denied ekm_access_denied no_permission team_access_not_granted",
        fatal="""
            account_inactive deprecated_endpoint enterprise_is_restricted invalid_auth is_bot
            method_deprecated missing_scope not_allowed_token_type not_authed token_expired
            token_revoked two_factor_setup_required unknown_method
        """,
    ),
    "auth.test": {},
    "apps.connections.open": _classed(
        fatal="forbidden_team insecure_request missing_args team_disabled user_removed_from_team"
    ),
    "agents.sessions.setStatus": _classed(
        message="invalid_status thread_ts_required user_not_found",
        channel="channel_not_found not_authorized thread_ts_not_allowed",
        fatal="feature_disabled",
    ),
    "chat.postMessage": _classed(
        passing="message_limit_exceeded rate_limited",
        message=f"""
            {_BAD_CONTENT} {_BAD_METADATA} as_user_not_supported attachment_payload_limit_exceeded
            duplicate_channel_not_found duplicate_message_not_found missing_file_data
            msg_blocks_too_long slack_connect_canvas_sharing_blocked
            slack_connect_file_link_sharing_blocked slack_connect_lists_sharing_blocked
            too_many_contact_cards
        """,
        channel="""
            cannot_reply_to_message channel_not_found is_archived messages_tab_disabled
            not_in_channel restricted_action restricted_action_non_threadable_channel
            restricted_action_read_only_channel restricted_action_thread_locked
            restricted_action_thread_only_channel team_not_found
        """,
    ),
    "chat.update": _classed(
        passing="external_channel_migrating update_failed",
        message=f"""
            {_BAD_CONTENT} {_BAD_METADATA} as_user_not_supported block_mismatch
            cant_broadcast_message cant_update_message edit_window_closed invalid_attachments
            message_not_found no_dual_broadcast_content_update
            slack_connect_file_link_sharing_blocked streaming_state_conflict
        """,
        channel="channel_not_found is_inactive team_not_found",
    ),
    "chat.delete": _classed(
        message="cant_delete_message message_not_found", channel="channel_not_found"
    ),
    "chat.postEphemeral": _classed(
        passing="message_limit_exceeded",
        message=f"{_BAD_CONTENT} invalid_attachments user_not_in_channel",
        channel="""
            cannot_reply_to_message channel_not_found is_archived messages_tab_disabled
            not_in_channel restricted_action
        """,
    ),
    "reactions.add": _classed(
        passing="external_channel_migrating",
        message="""
            already_reacted bad_timestamp invalid_name message_not_found no_access
            no_item_specified not_reactable too_many_emoji too_many_reactions
        """,
        channel="channel_not_found is_archived thread_locked",
    ),
    "conversations.history": _classed(
        passing="invalid_cursor",
        message=_BAD_RANGE,
        channel="channel_is_limited_access channel_not_found not_in_channel restricted_action",
    ),
    "conversations.replies": _classed(
        passing="invalid_cursor",
        message=f"{_BAD_RANGE} list_record_comment_fetch_failed thread_not_found",
        channel="channel_not_found method_not_supported_for_channel_type",
    ),
    "users.conversations": _classed(
        passing="invalid_cursor",
        fatal="invalid_limit invalid_types method_not_supported_for_channel_type missing_argument",
    ),
    "users.info": _classed(message="too_many_users user_not_found user_not_visible"),
    "files.info": _classed(
        message="""
            access_denied canvas_disabled_file_team canvas_disabled_user_team
            canvas_globally_disabled channel_canvas_deleted file_deleted file_not_found not_visible
            slack_connect_canvas_sharing_blocked template_not_visible
        """
    ),
    "files.getUploadURLExternal": _classed(
        message="""
            alt_txt_too_large file_upload_size_restricted missing_argument snippet_too_large
            unknown_snippet_type unknown_subtype
        """,
        fatal="file_uploads_disabled storage_limit_reached",
    ),
    "files.completeUploadExternal": _classed(
        message="""
            access_denied channels_limit_exceeded file_not_found file_update_failed invalid_blocks
        """,
        channel="channel_not_found invalid_channel not_in_channel posting_to_channel_denied",
    ),
}
