"""`sign-ins.json`: the browsers that are signed in to the console. It holds no secret."""

from msgspec import Struct

from .record_file import RecordFile
from .records import Moment


class Browser(Struct, frozen=True, kw_only=True):
    id: str
    at: Moment
    agent: str  # This is what it calls itself.


class SignIns(Struct, frozen=True, kw_only=True):
    seal: str  # It names the token, since a new one signs everyone out.
    browsers: tuple[Browser, ...] = ()


SIGN_INS = RecordFile("sign-ins.json", SignIns, "every browser must sign in again", is_in_use=True)
