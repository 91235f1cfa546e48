"""`feed_joined` says what `feed_positioned` does, with runs of text in one piece."""

import random

import pytest

from benchmarks.agent import ACP_DELTA, CLAUDE_DELTA, CODEX_DELTA, ID
from longwatch.parsers import PARSERS, AcpParser, TextDelta
from tests.parsers.acp import recorded as acp
from tests.support.recordings import NAMES, lines, new_parser, recorded

OPENINGS = {
    "claude": (CLAUDE_DELTA, []),
    "codex": (
        CODEX_DELTA,
        [
            {"id": "x", "result": {"thread": {"id": ID}}},
            {"id": "start:m", "result": {"turn": {"id": ID}}},
        ],
    ),
    "acp": (
        ACP_DELTA,
        [
            {"id": "initialize:", "result": {"protocolVersion": 1}},
            {"id": "open:new", "result": {"sessionId": ID}},
        ],
    ),
}


def compare(make_parser, data, size):
    """It returns how many events were saved. Each position must have the same text before it."""
    plain, joining = make_parser(), make_parser()
    expected = iter(every := plain.feed_positioned(data))
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    joined = [pair for piece in pieces for pair in joining.feed_joined(piece)]
    for position, event in joined:
        at, found = next(expected)
        while at < position:
            at, following = next(expected)
            found = TextDelta(found.text + following.text)
        assert (at, found) == (position, event)
    assert next(expected, None) is None
    assert (joining.checkpoint(), joining.useful_end) == (plain.checkpoint(), plain.useful_end)
    return len(every) - len(joined)


@pytest.mark.parametrize("size", [300, 1000, 3000])
def test_on_every_recording(size):
    for name in NAMES:
        for process in recorded(name):
            compare(lambda name=name: new_parser(name), lines(*process["stdout"]), size)
    for name in acp.NAMES:
        for options, output in acp.recorded(name):
            compare(lambda options=options: AcpParser(options), lines(*output), size)


@pytest.mark.parametrize("kind", OPENINGS)
def test_on_a_flood_with_odd_lines_among_it(kind):
    (delta, opening), chance = OPENINGS[kind], random.Random(1)
    usual = delta % b"word "
    odd = [
        *(b"\n", b"junk\n", delta % b"", delta % b"\\ud83d", usual.replace(b"\n", b"\r\n")),
        usual.rstrip() + usual,
        usual.rstrip() + usual + b"\n",
        usual.replace(b",", b",\n", 1),
        usual.replace(ID.encode(), b"another's", 1),
        usual.replace(b'"parent_tool_use_id":null', b'"parent_tool_use_id":"call"'),
    ]
    for line in odd:
        flood = [line if chance.random() < 0.03 else usual for _ in range(300)]
        assert compare(PARSERS[kind], lines(*opening) + b"".join(flood), 2500) > 100
