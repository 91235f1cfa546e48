"""Commands such as `/compact`. codex's own screen carries them out, and its server knows none."""

from ..commands import NotSupportedError, Prompt, command_in
from ..wire import Json

_OF_ITS_SCREEN = """
    agent agents app approvals approve apps archive btw cd clear compact copy daemon daybreak
    debug-config delete diff exit experimental export fast feedback fork goal hooks ide import init
    keymap logout mcp memories mention model new permissions personality pets plan plugins ps pwd
    quit raw recap rename resume review rollout settings setup-default-sandbox side skills status
    statusline stop subagents theme title tui usage vim voice warnings worktree
"""
COMMANDS = frozenset(_OF_ITS_SCREEN.split())


def request_for(prompt: Prompt, *, in_turn: bool) -> tuple[str, str, Json]:
    """The name, the method and the parameters that carry a command out."""
    name, argument = command_in(prompt.text)
    if name not in ("compact", "review"):
        raise NotSupportedError(
            f"/{name} works only on codex's own screen, which `longwatch handoff` opens. "
            "To send it to the model, put other words before it."
        )
    if in_turn:  # codex would abort that turn.
        raise NotSupportedError(f"/{name} cannot join a running turn. Send it as a queued message.")
    if prompt.images:
        raise NotSupportedError(f"codex's /{name} takes no images.")
    if name == "compact":
        if argument:
            raise NotSupportedError("codex's /compact takes no instructions. Send it alone.")
        return name, "thread/compact/start", {}
    custom = {"type": "custom", "instructions": argument}
    return name, "review/start", {"target": custom if argument else {"type": "uncommittedChanges"}}
