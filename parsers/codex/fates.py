"""What becomes of each request, notification and item that codex sends.

The parser acts on nothing that is missing here. Such a notification is `Unknown`, such a request
is refused, and such an item is named in a warning.
"""

from typing import Literal, NamedTuple

Group = Literal["request", "notification", "item"]
Fate = Literal["shown", "asked", "tracked", "refused", "ignored"]


class Row(NamedTuple):
    group: Group
    names: str  # They are separated by spaces.
    fate: Fate
    why: str


# fmt: off
TABLE = (
    Row("request", "item/commandExecution/requestApproval item/fileChange/requestApproval "
        "item/permissions/requestApproval",
        "asked", "It is an approval."),
    Row("request", "item/tool/requestUserInput",
        "asked", "It holds questions."),
    Row("request", "mcpServer/elicitation/request",
        "asked", "A call of an MCP tool is an approval, and a server's form becomes questions. "
        "Any other, such as a link to open, is declined with a warning."),
    Row("request", "item/tool/call account/chatgptAuthTokens/refresh attestation/generate "
        "currentTime/read",
        "refused", "It is for a client that supplies tools, logins, attestations or a clock."),
    Row("request", "applyPatchApproval execCommandApproval",
        "refused", "It belongs to the first version of the protocol, which we do not speak."),

    Row("notification", "item/started item/completed item/agentMessage/delta",
        "shown", "It carries an item, or more of the answer."),
    Row("notification", "turn/started turn/completed thread/tokenUsage/updated",
        "shown", "It begins or ends a turn, or gives its usage. A sub-agent's turn is work."),
    Row("notification", "turn/plan/updated",
        "shown", "It is a step with the plan as a checklist."),
    Row("notification", "thread/goal/updated thread/goal/cleared",
        "shown", "A change of the goal is a step, and an active goal is work."),
    Row("notification", "error warning configWarning guardianWarning deprecationNotice "
        "model/rerouted model/verification model/safetyBuffering/updated "
        "modelProvider/authRecoveryStarted modelProvider/authRecoveryCompleted "
        "item/autoApprovalReview/completed autoApprovalReview/strictReviewRequired",
        "shown", "It is a warning. An error that is not retried fails the turn."),
    Row("notification", "account/rateLimits/updated",
        "shown", "It is a warning when a limit is near or reached, and says how much of each is "
        "used."),
    Row("notification", "hook/completed mcpServer/startupStatus/updated",
        "shown", "It is a warning if it tells of a failure, or has words for the person."),
    Row("notification", "serverRequest/resolved thread/settings/updated thread/closed "
        "item/fileChange/patchUpdated",
        "tracked", "It closes an approval, names the model, ends a sub-agent or amends an edit."),
    Row("notification", "rawResponseItem/completed",
        "tracked", "It alone shows a running script, and a step that the sandbox stopped."),
    Row("notification", "item/plan/delta item/commandExecution/outputDelta "
        "item/commandExecution/terminalInteraction item/fileChange/outputDelta "
        "item/mcpToolCall/progress item/reasoning/summaryTextDelta "
        "item/reasoning/summaryPartAdded item/reasoning/textDelta "
        "item/autoApprovalReview/started hook/started",
        "ignored", "It is progress, and the outcome follows."),
    Row("notification", "thread/started thread/status/changed thread/compacted turn/diff/updated "
        "rawResponse/completed",
        "ignored", "It repeats what a reply, a turn or an item says."),
    Row("notification", "thread/readState/changed thread/archived thread/deleted "
        "thread/unarchived thread/name/updated thread/section/changed thread/attachment/updated "
        "thread/project/updated project/changed skills/changed app/list/updated account/updated "
        "remoteControl/status/changed turn/moderationMetadata",
        "ignored", "It keeps the lists and menus of codex's own apps up to date."),
    Row("notification", "thread/reverted thread/prediction/updated thread/queue/changed "
        "thread/environment/connected thread/environment/disconnected command/exec/outputDelta "
        "process/outputDelta process/exited fs/changed fuzzyFileSearch/sessionUpdated "
        "fuzzyFileSearch/sessionCompleted mcpServer/oauthLogin/completed "
        "mcpServer/event/stream/notification account/login/completed account/gatewayOAuth/changed "
        "externalAgentConfig/import/progress externalAgentConfig/import/completed",
        "ignored", "It follows a request that we never make."),
    Row("notification", "thread/realtime/started thread/realtime/itemAdded "
        "thread/realtime/item/started thread/realtime/item/transcript/delta "
        "thread/realtime/item/completed thread/realtime/transcript/delta "
        "thread/realtime/transcript/done thread/realtime/outputAudio/delta thread/realtime/sdp "
        "thread/realtime/error thread/realtime/closed",
        "ignored", "It belongs to a spoken conversation, which we never start."),
    Row("notification", "windows/worldWritableWarning windowsSandbox/setupCompleted",
        "ignored", "It is sent only on Windows."),

    Row("item", "agentMessage plan",
        "shown", "It is the answer."),
    Row("item", "reasoning",
        "shown", "It is thinking."),
    Row("item", "commandExecution fileChange mcpToolCall dynamicToolCall functionCallOutput "
        "collabAgentToolCall subAgentActivity webSearch imageView imageGeneration sleep "
        "hookPrompt enteredReviewMode contextCompaction",
        "shown", "It is a step. A command that outlasts its turn is work."),
    Row("item", "userMessage",
        "tracked", "It shows that a message has begun."),
    Row("item", "exitedReviewMode",
        "ignored", "The answer that follows repeats the review."),
)
# fmt: on


def _fates_of(group: Group) -> dict[str, Fate]:
    return {name: row.fate for row in TABLE if row.group == group for name in row.names.split()}


REQUESTS, NOTIFICATIONS, ITEMS = _fates_of("request"), _fates_of("notification"), _fates_of("item")
