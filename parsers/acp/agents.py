"""What is known of particular agents beyond the protocol. Any other agent does without."""

from typing import NamedTuple

from ..base import Variables
from ..events import Question
from ..questions import read_question
from ..wire import Json, as_objects


class Quirks(NamedTuple):
    login: str = ""  # This tells a person how to log in.
    compact: str = ""  # This command compacts, whether or not the agent lists it in time.
    hides_logout: bool = False  # With no login it opens a session, which lists no models.
    mode_notice: str = ""  # A chunk of text that starts so reports a new mode.
    mode_remedy: str = ""  # This may help if it refuses a mode that it lists.
    reports_cost: bool = False  # Of any other, this is learnt only in a turn.
    retry_notice: str = ""  # A thought that matches this pattern is the agent's own warning.
    full_context: str = ""  # It gives this stop reason only when the context is full.
    logs_limits: bool = False  # It sits out a usage limit, and tells of that only on stderr.


# The keys are the names that the agents give themselves.
QUIRKS = {
    "gemini-cli": Quirks(
        login="Run `gemini` and sign in, or set GEMINI_API_KEY in the provider's env.",
        mode_notice="[MODE_UPDATE] ",
        mode_remedy="If you trust the folder, run `longwatch trust` there.",
        retry_notice=r"(?s)\[Retry \d+/\d+\] .*\. Retrying in \d+s\.\.\.",
        full_context="max_tokens",
    ),
    "OpenCode": Quirks(
        login="Run `opencode auth login`, or name your key's variable in the provider's pass_env.",
        compact="compact",
        hides_logout=True,
        reports_cost=True,
        logs_limits=True,
    ),
    "qwen-code": Quirks(
        login="Run `qwen` and use /auth, or set OPENAI_API_KEY in the provider's env.",
        compact="compress",
    ),
}
COMMAND_LINES = {
    "gemini": ("gemini", "--acp"),
    "opencode": ("opencode", "acp"),
    "qwen": ("qwen", "--acp"),
}

# qwen puts these around a turn that it starts by itself.
OWN_TURN_START, OWN_TURN_END = "_qwencode/start_turn", "_qwencode/end_turn"
# These are sent although we did not offer them, and the agent does well without.
EXPECTED_REQUESTS = frozenset({"fs/write_text_file", "craft/drainMidTurnQueue", OWN_TURN_START})

ENVIRONMENT = {
    # Otherwise these two start a second process, which doubles their memory.
    "GEMINI_CLI_NO_RELAUNCH": "1",
    "QWEN_CODE_NO_RELAUNCH": "1",
    # These put opencode's errors on its stderr, which alone tells of a usage limit.
    "OPENCODE_PRINT_LOGS": "1",
    "OPENCODE_LOG_LEVEL": "ERROR",
}
VARIABLES = Variables(
    settings=(
        *("GEMINI_MODEL", "GEMINI_CLI_HOME", "GEMINI_CLI_TRUST_WORKSPACE"),
        *("GOOGLE_GEMINI_BASE_URL", "GOOGLE_GENAI_USE_*"),
        *("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_PERMISSION", "OPENCODE_DISABLE_*"),
        *("QWEN_HOME", "OPENAI_MODEL"),
    ),
    prefixes=("GEMINI_", "OPENCODE_", "QWEN_", "DASHSCOPE_"),
)


def questions_in(tool_name: str, given: Json) -> tuple[Question, ...]:
    """qwen asks its questions as a request for permission, and takes the answers by number."""
    asked = as_objects(given.get("questions")) if tool_name == "ask_user_question" else []
    return tuple(map(read_question, asked))
