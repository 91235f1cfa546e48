import os

import pytest


def need(is_there, what):
    """Skip a test that this machine cannot run. CI must be able to run them all."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")
