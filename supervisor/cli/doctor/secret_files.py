"""What `longwatch doctor` finds about a file that holds a secret."""

import os
from collections.abc import Callable, Iterator

from ...config.secrets import CREDENTIAL
from ...errors import ConfigError
from ...wording.findings import Check


def examine(title: str, source: str, read: Callable[[str], object]) -> Iterator[Check]:
    if source.startswith(CREDENTIAL):  # Only the service can see a credential.
        return
    try:
        read(source)
    except ConfigError as error:
        yield Check(title, "failed", str(error), "put the secret in that file")
    else:
        if os.stat(source).st_mode & 0o077:
            remedy = f"run `chmod 600 {source}`"
            yield Check(title, "warning", f"{source} is open to other users", remedy)
