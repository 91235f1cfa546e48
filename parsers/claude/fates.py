"""What becomes of each line, request and content block that claude sends.

A key is a line's type, or `system/`, `request/` or `block/` and a subtype. The parser reads
nothing that is missing here: such a line or block is `Unknown`, and such a request is refused.
"""

from typing import Literal, NamedTuple


class Fate(NamedTuple):
    kind: Literal["shown", "asked", "tracked", "refused", "ignored"]
    why: str


_ROWS: dict[str, Fate] = {
    "stream_event assistant block/text system/local_command_output": Fate(
        "shown", "This is the answer. What a later line supersedes is withdrawn."
    ),
    "block/thinking": Fate("shown", "It is a step of the turn."),
    "block/tool_use block/server_tool_use block/mcp_tool_use": Fate("shown", "It is a tool call."),
    (
        "user block/tool_result block/mcp_tool_result block/advisor_tool_result "
        "block/web_search_tool_result block/web_fetch_tool_result block/tool_search_tool_result "
        "block/code_execution_tool_result block/bash_code_execution_tool_result "
        "block/text_editor_code_execution_tool_result"
    ): Fate("shown", "It is the result of a tool call. An echo of our own message is left out."),
    "result": Fate("shown", "It ends the turn, and gives its usage and any error."),
    "conversation_reset system/compact_boundary": Fate(
        "shown", "The conversation was cleared or compacted."
    ),
    (
        "system/api_retry system/model_fallback system/model_refusal_fallback "
        "system/model_refusal_no_fallback system/session_writes_lost"
    ): Fate("shown", "It is a warning."),
    "rate_limit_event": Fate(
        "shown",
        "It is a warning when a limit is near or reached, and says how much of each is used.",
    ),
    "system/informational system/notification": Fate(
        "shown", "It is a warning, unless claude marks it as a mere hint."
    ),
    "auth_status system/hook_response system/plugin_install": Fate(
        "shown", "It is a warning if it tells of a failure."
    ),
    "control_request request/can_use_tool": Fate("asked", "It is an approval, or questions."),
    "request/elicitation": Fate(
        "asked", "An MCP server's form becomes questions, and its link becomes an approval."
    ),
    "control_response control_cancel_request": Fate(
        "tracked", "It answers a request of ours, or closes an approval."
    ),
    "command_lifecycle system/session_state_changed": Fate(
        "tracked", "It says which messages have begun, and whether a turn is running."
    ),
    "system/init system/status system/commands_changed": Fate(
        "tracked",
        "It gives the version, model, mode or commands. A failed compaction or MCP server is a "
        "warning.",
    ),
    "system/background_tasks_changed": Fate("tracked", "It lists the background work."),
    "request/hook_callback request/mcp_message": Fate(
        "refused", "It is for hooks and MCP servers inside the client, and we register none."
    ),
    "request/request_user_dialog": Fate(
        "ignored", "We declare no dialogs, and the protocol forbids an answer to any other."
    ),
    "system/task_started system/task_updated system/task_progress system/task_notification": Fate(
        "ignored", "The list of background work has the task, and the agent reports its outcome."
    ),
    "system/permission_denied": Fate("ignored", "The result of the call says the same."),
    (
        "keep_alive tool_progress system/thinking_tokens system/hook_started system/hook_progress "
        "system/control_request_progress system/elicitation_complete"
    ): Fate("ignored", "It is only a sign of life, and the outcome follows."),
    "tool_use_summary prompt_suggestion active_goal system/memory_recall": Fate(
        "ignored", "It decorates claude's own screen, and is no part of the answer."
    ),
    (
        "transcript_mirror system/mirror_error system/files_persisted system/worker_shutting_down "
        "block/container_upload"
    ): Fate("ignored", "It belongs to hosted sessions and transcript stores, which we do not use."),
    "block/redacted_thinking block/compaction block/fallback": Fate(
        "ignored", "It is for the model. A system line tells of a compaction or a fallback."
    ),
}
FATES = {name: fate for names, fate in _ROWS.items() for name in names.split()}
