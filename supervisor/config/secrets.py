"""Secrets are named in the config, and kept elsewhere."""

import os
from pathlib import Path

from ..errors import ConfigError

CREDENTIAL = "credential:"
MAX_SECRET_BYTES = 64 * 1024


def read_secret(source: str) -> str:
    """From a file, or with "credential:NAME" from systemd. No error quotes the content."""
    path = Path(source)
    if source.startswith(CREDENTIAL):
        if not (directory := os.environ.get("CREDENTIALS_DIRECTORY")):
            raise ConfigError(f"{source} needs a LoadCredential= line in the systemd unit")
        path = Path(directory, source.removeprefix(CREDENTIAL))
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SECRET_BYTES + 1)
        secret = data.decode("utf-8-sig").strip()
    except OSError as error:
        raise ConfigError(f"cannot read the secret {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"the secret {path} is not UTF-8") from None
    if not secret or "\0" in secret or len(data) > MAX_SECRET_BYTES:
        raise ConfigError(f"the secret {path} must be text of 1 to {MAX_SECRET_BYTES:,} bytes")
    return secret
