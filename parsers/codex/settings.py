"""The model, the mode and the sandbox that a thread must be given.

A resumed thread comes back with the model, the plan mode and the sandbox that it last had, and a
new one is read-only in a directory that codex does not know. So the handshake also asks for the
user's config, and the first turn puts right whatever was not chosen. That costs no round trip.
"""

from msgspec import Struct, field

from ..commands import Options
from ..offers import Chosen
from ..wire import Json, as_object, as_text, as_texts
from .offer import ASK_FIRST, FULL_ACCESS, PLAN_MODE, WORKSPACE_WRITE


class Defaults(Struct, kw_only=True, omit_defaults=True):
    """What the user's config gives a thread for which nothing is chosen."""

    model: str = ""
    effort: str = ""
    plan_effort: str = ""
    sandbox: Json = field(default_factory=dict)  # These are parameters of `turn/start`.
    has_only_our_walls: bool = False  # It is confined, and is to make no sandbox of its own.


def approval_policy(mode: str | None) -> str:
    return mode if mode and mode != PLAN_MODE else ASK_FIRST


def opening(options: Options) -> Json:
    """The parameters of `thread/start`, `thread/resume` or `thread/fork`."""
    settings = {
        "cwd": options.cwd,
        "model": options.model,
        "approvalPolicy": approval_policy(options.permission_mode),
        "sandbox": options.sandbox,
        "developerInstructions": options.system_prompt,
        "lastTurnId": options.fork_at,
    }
    chosen: Json = {name: value for name, value in settings.items() if value}
    if options.resume:
        return chosen | {"threadId": options.resume, "excludeTurns": True}
    return chosen | {"experimentalRawEvents": True}  # `thread/resume` has no such parameter.


def read_defaults(options: Options, config_reply: Json, requirements_reply: Json) -> Defaults:
    config = as_object(config_reply.get("config"))
    profile = as_object(as_object(config.get("profiles")).get(as_text(config.get("profile"))))
    config = config | {name: value for name, value in profile.items() if value is not None}
    requirements = as_object(requirements_reply.get("requirements"))
    has_only_our_walls = _has_only_our_walls(options, config, requirements)
    return Defaults(
        model=as_text(config.get("model")),
        effort=as_text(config.get("model_reasoning_effort")),
        plan_effort=as_text(config.get("plan_mode_reasoning_effort")),
        sandbox=_no_sandbox() if has_only_our_walls else _sandbox(options, config, requirements),
        has_only_our_walls=has_only_our_walls,
    )


def _no_sandbox() -> Json:
    return {"sandboxPolicy": {"type": "dangerFullAccess"}}


def _has_only_our_walls(options: Options, config: Json, requirements: Json) -> bool:
    """A sandbox that the user chose, or that an administrator requires, stays within our walls."""
    chosen = (
        options.sandbox
        or config.get("default_permissions")
        or config.get("sandbox_mode")
        or requirements.get("defaultPermissions")
    )
    return (
        options.confined
        and (chosen or FULL_ACCESS) == FULL_ACCESS
        and FULL_ACCESS in (as_texts(requirements.get("allowedSandboxModes")) or [FULL_ACCESS])
        and not requirements.get("allowedPermissionProfiles")
    )


def _sandbox(options: Options, config: Json, requirements: Json) -> Json:
    profile = as_text(config.get("default_permissions") or requirements.get("defaultPermissions"))
    mode = as_text(config.get("sandbox_mode"))
    if options.sandbox or ((profile or mode) and not options.resume):
        return {}
    if profile and not (mode and not config.get("default_permissions")):
        return {"permissions": profile}
    mode = mode or WORKSPACE_WRITE
    # An administrator may forbid a sandbox, and codex would then refuse every turn.
    allowed = as_texts(requirements.get("allowedSandboxModes")) or [mode]
    if profiles := as_object(requirements.get("allowedPermissionProfiles")):
        may_write = mode != "read-only" and profiles.get(":workspace")
        return {"permissions": ":workspace" if may_write else ":read-only"}
    if mode == FULL_ACCESS and mode in allowed:
        return _no_sandbox()
    if mode != WORKSPACE_WRITE or mode not in allowed:
        return {"sandboxPolicy": {"type": "readOnly"}}
    # Naming this sandbox in `thread/start` would also mark the directory as trusted for good.
    own = as_object(config.get("sandbox_workspace_write"))
    policy = {
        "type": "workspaceWrite",
        "writableRoots": as_texts(own.get("writable_roots")),
        "networkAccess": own.get("network_access") is True,
        "excludeSlashTmp": own.get("exclude_slash_tmp") is True,
        "excludeTmpdirEnvVar": own.get("exclude_tmpdir_env_var") is True,
    }
    return {"sandboxPolicy": policy}


def model_and_mode(chosen: Chosen, model: str, defaults: Defaults) -> Json:
    """codex takes the two together, and forgets the reasoning effort unless that comes too."""
    is_planning = chosen.permission_mode == PLAN_MODE
    effort = (is_planning and defaults.plan_effort) or defaults.effort or None
    mode = {
        "mode": "plan" if is_planning else "default",
        "settings": {"model": model, "reasoning_effort": effort},
    }
    return {"approvalPolicy": approval_policy(chosen.permission_mode), "collaborationMode": mode}
