"""Who may do what: one row for each operation, under the name that the API gives it.

Five kinds of caller are told apart. The owner is at a terminal or in the console. An agent is any
process that descends from an agent, a check or a setup. A chat is a person in Slack. A host is the
control host of a fleet, which speaks for the owner. A tool is a client of `longwatch mcp`, which
may be an agent too. What a row does not grant is refused, and so is an operation that has no row.

A row says which sessions a caller reaches. `standing.py` then says which settings it may
give them.
"""

from enum import Enum, auto
from typing import NamedTuple


class Reach(Enum):
    NONE = auto()
    CHILDREN = auto()  # These are the sessions that the agent started, and theirs in turn.
    FAMILY = auto()  # The agent's own session counts too.
    CHANNEL = auto()  # These are a thread's own session, and any no looser than its channel.
    SOCKET = auto()  # The owner may do it, but only on the unix socket.
    ALL = auto()


class Row(NamedTuple):
    action: str  # It finishes the sentence "An agent cannot …".
    owner: Reach = Reach.ALL
    host: Reach = Reach.NONE
    agent: Reach = Reach.NONE
    chat: Reach = Reach.NONE
    tool: Reach = Reach.NONE
    directs: bool = False  # It sets an agent to work, which may be no looser than the caller.


NONE, CHILDREN, FAMILY, CHANNEL, SOCKET, ALL = Reach

_PUBLIC = Row("ask about the daemon", host=ALL, agent=ALL)
_READ = Row("read a session", host=ALL, agent=FAMILY, chat=ALL, tool=CHILDREN)
_READ_FILES = Row("read a session's files", host=ALL, agent=FAMILY, chat=CHANNEL, tool=CHILDREN)
_READ_ALL = Row("read about other sessions", host=ALL)
_START = Row("start a session", host=ALL, agent=ALL, chat=ALL)
_SEND = Row("send to a session", host=ALL, agent=FAMILY, chat=CHANNEL, directs=True)
_STOP = Row("stop a session", host=ALL, agent=FAMILY, chat=CHANNEL, tool=CHILDREN)
_TIDY = Row("archive or remove a session", host=ALL, agent=CHILDREN)
_SCHEDULE = Row("use schedules", host=ALL, agent=ALL)  # An agent has only those that it added.
_OTHER_HOSTS = Row("reach another host", host=ALL)

TABLE: dict[str, Row] = {
    # The daemon
    "status": _PUBLIC,
    "ready": _PUBLIC._replace(tool=ALL),
    "metrics": _PUBLIC,
    "openapi_document": _PUBLIC,
    "providers": _PUBLIC,
    "list_settings": _PUBLIC,
    "render": _PUBLIC,
    "restart": Row("restart the daemon", host=ALL),
    "shut_down": Row("shut the daemon down", host=ALL),
    "open_console": Row("sign in to the console", owner=SOCKET),
    "try_notify_targets": Row("send a test notice", host=ALL),
    "list_trusted": Row("list the trusted repositories", host=ALL),
    "trust": Row("trust a repository; a person has to", host=ALL),
    "revoke_trust": Row("take back trust in a repository", host=ALL),
    # All sessions
    "list_sessions": _PUBLIC._replace(tool=ALL),  # An agent's list has only its family.
    "wait": _PUBLIC._replace(tool=ALL),  # Of other sessions, an agent learns only how they ended.
    "follow_all": _READ_ALL,
    "folders": _READ_ALL,
    "report": _READ_ALL._replace(chat=ALL),
    "limits": _READ_ALL,
    "see_several": _READ_ALL,
    "see_repairs": Row("dismiss the repairs", host=ALL),
    "compose_notice": _READ_ALL,
    "create_session": _START._replace(tool=ALL),
    "start": _START,
    "stage_upload": _START,
    # Reading a session
    "get_session": _READ,
    "get_standing": _READ,
    "get_message": _READ,
    "get_progress": _READ,
    "get_origin": _READ,
    "get_walls": _READ,
    "list_ports": _READ,
    "list_turns": _READ,
    "find_turn": _READ,
    "next_turn": _READ,
    "follow_events": _READ,
    "todos": _READ,
    "download": _READ,
    "see": _READ,
    "search": _READ,
    "usage": _READ,
    "get_changes": _READ_FILES,
    "list_turn_changes": _READ_FILES,
    "get_diff": _READ_FILES,
    "get_scorecard": _READ,
    "list_reviews": _READ_FILES,
    "get_review": _READ_FILES,
    # Working with a session
    "send_message": _SEND._replace(tool=CHILDREN),
    "upload": _SEND,
    "expect_message": _SEND,
    "retry": _SEND,
    "resume": _SEND._replace(action="resume a session", agent=CHILDREN),
    "resume_all": Row("resume all paused work", host=ALL),
    "interrupt": _STOP,
    "cancel_message": _STOP,
    "decide": Row("decide an approval", host=ALL, chat=CHANNEL),
    "change_session": Row("change a session", host=ALL, agent=FAMILY),
    "choose_agent": Row("switch a session's agent", host=ALL, agent=FAMILY, chat=CHANNEL),
    "reset": Row("reset a session", host=ALL, agent=CHILDREN, chat=CHANNEL),
    "hand_off": Row("hand a conversation off", owner=SOCKET),  # The answer holds secrets.
    "way_in": Row("run a command in a session", owner=SOCKET),
    "open_port": Row("open a session's port", host=ALL),
    "fork": Row("fork a session", host=ALL, agent=FAMILY),
    "undo": Row("undo a session's work", host=ALL, agent=CHILDREN),
    "land": Row("land a session", host=ALL, agent=CHILDREN, chat=CHANNEL, directs=True),
    "take_issue": Row("start work on an issue, which is then published", host=ALL),
    "start_review": Row("have a session reviewed", host=ALL, agent=CHILDREN, directs=True),
    "cancel_review": Row("stop a review", host=ALL, agent=CHILDREN),
    "get_landing": _READ,
    "cancel_landing": _STOP._replace(action="take a session out of the merge queue"),
    "merge_queue": _READ_ALL,
    "tidying_effects": _READ_ALL,
    "archive": _TIDY,
    "unarchive": _TIDY,
    "remove_session": _TIDY,
    "remove_sessions": _TIDY,
    "trash": Row("look into the trash", host=ALL),
    "empty_trash": Row("empty the trash", host=ALL),
    # Schedules
    "list_schedules": _SCHEDULE,
    "get_schedule": _SCHEDULE,
    "put_schedule": _SCHEDULE,
    "change_schedule": Row("edit a schedule; it can replace its own", host=ALL),
    "remove_schedule": _SCHEDULE,
    "run_schedule": _SCHEDULE,
    "pause_schedule": _SCHEDULE,
    "resume_schedule": _SCHEDULE,
    # The fleet
    "this_host": _PUBLIC,
    "join_fleet": Row("join a fleet", owner=SOCKET),
    "leave_fleet": Row("leave a fleet", owner=SOCKET),
    "reach_another_host": _OTHER_HOSTS,
    "list_hosts": _OTHER_HOSTS,
    "last_seen": _OTHER_HOSTS,
    "post_letter": _OTHER_HOSTS,
    "list_letters": _OTHER_HOSTS,
    "get_letter": _OTHER_HOSTS,
    "cancel_letter": _OTHER_HOSTS,
}


def row_of(operation: str) -> Row:
    return TABLE.get(operation, Row(f"use {operation}, which has no permissions", owner=NONE))
