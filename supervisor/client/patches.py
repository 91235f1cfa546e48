"""A file's patch as git wrote it."""

import base64

from .transport import Json


def exact_patch(file: Json) -> bytes:
    """JSON cannot carry text that is not UTF-8, so such a patch also comes in base64."""
    exact = file.get("patch_base64")
    return base64.b64decode(exact) if exact else (file["patch"] or "").encode()
