"""The typed client's methods that take a session's work from an answer to a commit."""

from collections.abc import Mapping, Sequence
from typing import Literal

from . import operations, results, review_results
from .connection import Approvals, Connection, as_settings, id_of
from .results import Message, Session
from .review_results import Diff, Landing, Undone
from .transport import Json, session_path


class Reviewing(Connection):
    def diff(
        self,
        session: Session | str,
        *,
        turn: int | None = None,
        paths: Sequence[str] = (),
        stat: bool = False,
    ) -> Diff:
        """All that differs from the base, or what one turn changed. `stat` leaves out the patch."""
        daemon, path = self._daemon().patient(), session_path(id_of(session), "changes")
        found = operations.on_a_new_route(
            daemon, lambda _: daemon.get(path, turn=turn, path=paths, stat=stat)
        )
        return review_results.as_diff(found)

    def undo(self, session: Session | str, *, to: int | None = None, redo: bool = False) -> Undone:
        """Put the files back as they were before the last turn, or as turn `to` left them."""
        request_id = operations.new_message_id()  # With it, a second attempt undoes no more.
        undone = self._post(session, "undo", to=to, redo=redo, id=request_id)
        return review_results.as_undone(undone)

    def fork(
        self,
        session: Session | str,
        id: str | None = None,
        *,
        at: int | None = None,
        provider: str | None = None,
        model: str | None = None,
        permission_mode: str | None = None,
        approvals: Approvals | None = None,
        sandbox: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Session:
        """Make a session with this one's turns up to `at`, and its own worktree if this has one."""
        settings = as_settings(
            env, model=model, permission_mode=permission_mode, approvals=approvals, sandbox=sandbox
        )
        daemon = self._daemon(withheld=tuple(env or ()))
        new = operations.new_session_id() if id is None else id
        made = operations.fork(
            daemon, id_of(session), new, at=at, provider=provider, settings=settings
        )
        return results.as_session(made)

    def retry(self, failed: Session | str | Message, *, id: str | None = None) -> Message:
        """Send a message again that failed or was interrupted. A session means its last one."""
        if isinstance(failed, Message):
            session, failed_id = failed.session, failed.id
        else:
            session, failed_id = id_of(failed), None
        new = operations.new_message_id() if id is None else id
        receipt = operations.retry(self._daemon(), session, new, failed_id)
        return Message(session, receipt["id"], receipt["replayed"])

    def land(
        self,
        session: Session | str,
        message: str | None = None,
        *,
        merge: bool = False,
        resolve: bool = False,
        pr: bool = False,
        onto: str | None = None,
        keep: Mapping[str, Literal["session", "base"]] | None = None,
        force: bool = False,
    ) -> Landing:
        """As `longwatch land`. A conflict is an outcome, and raises nothing."""
        request = {"message": message, "merge": merge, "resolve": resolve, "pr": pr, "onto": onto}
        request_id = operations.new_message_id()  # With it, a second attempt gets the same answer.
        landed = self._post(
            session, "land", **request, keep={**(keep or {})}, force=force, id=request_id
        )
        return review_results.as_landing(id_of(session), landed)

    def archive(self, session: Session | str, *, force: bool = False) -> Session:
        """Hide it and free its worktree. `force` discards what a snapshot cannot hold."""
        return results.as_session(self._post(session, "archive", force=force)["session"])

    def unarchive(self, session: Session | str) -> Session:
        return results.as_session(self._post(session, "unarchive")["session"])

    def _post(self, session: Session | str, route: str, /, **fields: object) -> Json:
        """For a request that is safe to repeat, and takes as long as git and its hooks do."""
        daemon, path = self._daemon().patient(), session_path(id_of(session), route)
        return operations.on_a_new_route(daemon, lambda _: daemon.post(path, **fields))
