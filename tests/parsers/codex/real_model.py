"""Scripts the model for a codex that runs under a real model's name."""

import json

MODEL = "gpt-6.1-sol"


def script(code):
    return f"tool exec {json.dumps({'code': code})}"


def call(tool, arguments):
    return script(f"text(await tools.{tool}({json.dumps(arguments)}))")
