"""Small real disks, which can be filled or made to fail. Mounting needs root."""

import contextlib
import subprocess

from tests.support.needs import need


@contextlib.contextmanager
def mounted(site, name, *how):
    (point := site.root / name).mkdir()
    result = subprocess.run(["mount", *map(str, how), point], capture_output=True, text=True)
    need(result.returncode == 0, f"the right to mount ({result.stderr.strip()})")
    try:
        yield point
    finally:
        site.end_processes()
        subprocess.run(["umount", "--lazy", point], check=True)


def fill(point):
    with contextlib.suppress(OSError), (point / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
