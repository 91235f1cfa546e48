"""git-crypt looks for its keys in a checkout's own git directory, and not in the shared one."""

from pathlib import Path

from longwatch.store import disk

KEYS = "git-crypt/keys"


def is_unlocked(common_directory: Path) -> bool:
    return bool(disk.list_names(common_directory / KEYS))


def share_keys(own_git_directory: Path, common_directory: Path) -> None:
    """It blocks, and comes before the first checkout of files. It can be repeated.

    Each key gets a link of its own. So no archive has a copy of one, and `git-crypt lock` in the
    checkout deletes only the link.
    """
    keys, links = common_directory.resolve() / KEYS, own_git_directory.resolve() / KEYS
    for name in disk.list_names(keys):
        if links.resolve() == links and not (links / name).exists():
            links.mkdir(parents=True, exist_ok=True)
            (links / name).unlink(missing_ok=True)
            (links / name).symlink_to(keys / name)
