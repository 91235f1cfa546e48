"""Starts a daemon that has the parser of `morse.py` registered."""

import sys
from pathlib import Path

from tests.support import morse

WITH_MORSE = (
    sys.executable,
    "-c",
    f"import sys; sys.path.append({str(Path(morse.__file__).parent)!r}); import morse\n"
    "from longwatch.parsers import PARSERS; PARSERS['morse'] = morse.MorseParser\n"
    "from longwatch.supervisor.cli import main; main()",
)
