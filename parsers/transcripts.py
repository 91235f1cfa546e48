"""Where each CLI keeps its own copy of a conversation."""

from typing import NamedTuple


class Place(NamedTuple):
    variable: str  # If it is set, it names the folder.
    folder: str  # Otherwise the folder is this one, under the home directory.
    own: tuple[str, ...] = ()  # These patterns take a conversation's `id`, or its `start`.
    shared: tuple[str, ...] = ()  # These databases hold other conversations too.
    id_prefix: str = ""  # With no file of a conversation's own, this tells whose id it is.


# The keys are the types of providers.
PLACES = {
    "claude": (
        Place(
            "CLAUDE_CONFIG_DIR",
            ".claude",
            ("projects/*/{id}*", "file-history/{id}", "todos/{id}*", "tasks/{id}", "debug/{id}*"),
        ),
    ),
    "codex": (
        Place(
            "CODEX_HOME",
            ".codex",
            ("sessions/*/*/*/*{id}*", "archived_sessions/*{id}*"),
            ("state_*.sqlite", "thread_history_*.sqlite", "logs_*.sqlite"),
        ),
    ),
    "acp": (
        Place("GEMINI_CLI_HOME", "", (".gemini/tmp/*/chats/session-*-{start}.json*",)),
        Place("QWEN_HOME", ".qwen", ("projects/*/chats/{id}*",)),
        Place("XDG_DATA_HOME", ".local/share", (), ("opencode/opencode.db",), "ses_"),
    ),
}
