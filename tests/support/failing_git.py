"""A site's git, which fails some of the commands that fit a pattern."""

FULL = "No space left on device"
MERGE_INTO = '*/worktrees/{}*"update-ref --create-reflog"*'  # By then the files have changed.


class FailingGit:
    def __init__(self, site, pattern, said):
        """The shell's pattern is held against the directory and the arguments."""
        program, self._owed = site.bin / "git", site.root / "owed-failures"
        real = program.resolve()
        self._owed.mkdir(), program.unlink()
        program.write_text(
            f'#!/bin/sh\ncase "$PWD $*" in {pattern})\n'
            f"  for one in {self._owed}/*; do\n"
            f'    rm "$one" 2>/dev/null && {{ echo "fatal: {said}" >&2; exit 128; }}\n'
            f'  done\nesac\nexec {real} "$@"\n'
        )
        program.chmod(0o755)

    def fail(self, times):
        for number in range(times):
            (self._owed / str(number)).touch()

    def is_over(self):
        return not any(self._owed.iterdir())
