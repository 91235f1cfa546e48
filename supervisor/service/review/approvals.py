"""What a session's reviews mean for one state of its files. Everything here blocks."""

from msgspec import to_builtins

from longwatch.store import Layout, catalog, reviews
from longwatch.store.records import Review

from ...config.keys import Config
from ...sessions import settings
from ...wording import review_facts


def required(config: Config, session_id: str) -> str:
    layout = Layout(config.state_dir)
    meta, agents = catalog.read_meta(layout, session_id), catalog.read_agents(layout, session_id)
    active = next((agent for agent in agents if agent.name == meta.active_agent), None)
    return settings.reviewer(config, meta, active)


def approval(layout: Layout, session_id: str, tree: str, provider: str) -> Review | None:
    """That provider's approval of all of the work, unless anybody has objected since."""
    for review in reviews.newest_first(layout, session_id):
        if review.tree == tree and review.verdict == "changes_requested":
            return None
        if (review.tree, review.provider, review.verdict) == (
            tree,
            provider,
            "approved",
        ) and not review.focus:
            return review
    return None


def is_owed(config: Config, session_id: str, tree: str) -> str:
    """The provider that has yet to give its verdict on these files, if any."""
    layout, provider = Layout(config.state_dir), required(config, session_id)
    if not provider or approval(layout, session_id, tree, provider):
        return ""
    return "" if reviews.objection(layout, session_id, tree) else provider


def objections(config: Config, session_id: str, tree: str) -> list[str]:
    layout = Layout(config.state_dir)
    if last := reviews.objection(layout, session_id, tree):
        said = f"a review by {last.provider} {review_facts.verdict(to_builtins(last))}"
        advice = f"`longwatch review {session_id} --last` shows it, and --fix has it mended"
        return [f"{said}; {advice}"]
    if not (provider := is_owed(config, session_id, tree)):
        return []
    last = next(reviews.newest_first(layout, session_id), None)
    why = f" (the last review gave no verdict: {last.error})" if last and last.error else ""
    return [
        f"{provider} has not approved of these files{why}; `longwatch review {session_id}` asks it"
    ]
