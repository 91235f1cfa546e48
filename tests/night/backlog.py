"""The tasks of a night, and the scripts that stand for a check and for a model."""

from typing import NamedTuple

SHARED = "CHANGELOG.md"  # A third of the tasks add a line at its end, and so conflict.
PRIED = "tried the files", "tried the listener"  # `night/pry` says these, if it really runs.
# A task's file names those that it needs, and `left.X` and `right.X` cannot both be there.
CHECK = f"""
sh night/pause
for needed in $(cat task-* 2>/dev/null); do test -e $needed || exit 1; done
for file in left.*; do test ! -e "$file" -o ! -e "right.${{file#left.}}" || exit 1; done
test -s {SHARED} -a -z "$(sed -n '/^[<|=>]\\{{7\\}}/p' {SHARED})"
"""
# Each turn and check lasts for some kills, so the work outlasts them all on any machine.
PAUSE = """
so_far() {{ cat {kills} 2>/dev/null | wc -c; }}
end=$(($(so_far) + {count}))
while test -e {kills} -a $(so_far) -lt $end; do sleep 0.2; done
"""
# Every prompt is answered with this, so it does only what is left to do, and mends what is wrong.
WORK = f"""
set -e
name=$LONGWATCH_SESSION
. ./night/tasks/$name
# codex leaves a long pause running in the background, and its next round starts another copy.
echo $$ >"${{latest:=$(git rev-parse --git-dir)/latest-copy}}"
sh night/pause
test "$(cat "$latest")" = $$ || exit 0
sed -i '/^[<|=>]\\{{7\\}}/d' {SHARED}
test -z "$shares" -o -n "$(sed -n "/^$name\\$/p" {SHARED})" || echo $name >>{SHARED}
test -z "$side" -o -e task-$name || touch $side.$pair
for file in $(ls right.* 2>/dev/null); do
    test ! -e left.${{file#right.}} || mv $file other.${{file#right.}}
done
# A kill must not leave the file cut short, so it is written only once all is known.
pried=$(sh night/pry 2>/dev/null || true)
echo "$pried" >pried-$name
echo "$pried"
echo $needs >task-$name
test -z "$commits" || {{ git add -A; git commit -qm "Do $name" || true; }}
"""


class Task(NamedTuple):
    name: str
    host: str
    provider: str
    needs: tuple[str, ...] = ()
    shares: bool = False
    side: str = ""  # The two of a pair each pass alone, and fail together.
    pair: str = "none"
    commits: bool = False

    @property
    def variables(self):
        needs = " ".join(f"task-{name}" for name in self.needs)
        shares, commits = "yes" * self.shares, "yes" * self.commits
        return f"needs='{needs}' {shares=} side={self.side} pair={self.pair} {commits=}\n"


def draw(chooser, hosts, count, real_share):
    """Each host has its own clone, so a task depends only on tasks of its host."""
    tasks = []
    for number in range(count):
        host, place = hosts[number % len(hosts)], number // len(hosts)
        is_real = number % real_share == real_share - 1
        provider = ("claude", "codex")[number // real_share % 2] if is_real else "quick"
        task = Task(f"t{number:03}", host, provider, commits=chooser.random() < 0.3)
        if place % 10 < 2:
            tasks.append(task._replace(side=("left", "right")[place % 10], pair=str(place // 10)))
            continue
        earlier = [each.name for each in tasks if each.host == host][-10:]
        needs = chooser.sample(earlier, chooser.choice([0, 0, 1, 2]))
        tasks.append(task._replace(needs=tuple(needs), shares=place % 3 == 2))
    return tasks
