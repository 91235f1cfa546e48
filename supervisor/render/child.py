"""The renderer's process: a JSON string on each line, in and out, until the daemon has gone."""

import sys

import msgspec

from .markup import to_html

if __name__ == "__main__":
    for line in sys.stdin.buffer:
        sys.stdout.buffer.write(msgspec.json.encode(to_html(msgspec.json.decode(line))) + b"\n")
        sys.stdout.buffer.flush()
