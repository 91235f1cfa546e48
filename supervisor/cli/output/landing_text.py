"""What the terminal says of a landing."""

import shlex

from ...client.transport import Json
from ...wording.text import exact_line, plural, show_controls
from .diff_text import totals_text


def success(result: Json) -> str:
    branch = result["branch"]
    if result["outcome"] == "queued":
        return f"queued to land on {branch}; `longwatch queue` shows how that goes"
    if result["outcome"] == "nothing":
        return f"nothing to land: the session has no change that {branch} lacks"
    commit, counts = result["commit"][:12], totals_text(result["changes"])
    if result["outcome"] == "pushed":
        verb = "opened" if result["is_new_pull_request"] else "updated"
        return f"{verb} {result['pull_request']} ({counts})"
    if result["outcome"] == "already_landed":
        return f"already landed on {branch} as {commit}; there is nothing new"
    return f"landed on {branch} as {commit} ({counts})"


def conflict(session: str, onto: str | None, result: Json) -> str:
    branch, count = result["branch"], plural(len(result["conflicts"]), "file")
    onto = f" --onto {shlex.quote(onto)}" if onto else ""
    onto += " --pr" * bool(result["pull_request"])
    command, choices = f"longwatch land {session} --resolve{onto}", result["choices"]
    problem = f"the session conflicts with {branch} in {count}, so nothing has changed"
    advice = f"`{command}` hands the conflict to the agent"
    if result["has_markers"]:
        problem = f"the conflict with {branch} is not yet resolved in {count}"
        advice = f"edit them in `longwatch path {session}`, or ask the agent again with `{command}`"
    elif len(choices) == len(result["conflicts"]):
        example = shlex.quote(f"{choices[0]['path']}=session")
        advice = (
            "no markers can show that, so one side is lost; choose it for each file, by landing "
            f"again with --keep PATH=session or --keep PATH=base, such as --keep {example}"
        )
    if result["detail"]:  # Its agent has been at it, so the files have changed.
        return show_controls(f"{result['detail']}\n{advice}")
    return show_controls(f"{problem}:\n{listed(result)}\n{advice}")


def listed(result: Json) -> str:
    sides = {choice["path"]: _sides(choice, result["branch"]) for choice in result["choices"]}
    return "\n".join(f"  {exact_line(path)}{sides.get(path, '')}" for path in result["conflicts"])


def _sides(choice: Json, branch: str) -> str:
    if choice["in_session"] and choice["in_base"]:
        return " (both changed it)"
    if choice["in_session"] or choice["in_base"]:
        return f" (only {'the session' if choice['in_session'] else branch} has it)"
    return " (neither has it any more)"
