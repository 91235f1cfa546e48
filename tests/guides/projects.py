"""The Python and the Node repository of one guide, with all that their installs need offline."""

import importlib.metadata
import json
import shutil
import subprocess
import zipfile

from tests.support.needs import need

PACKAGES = ("setuptools", "pytest", "pluggy", "iniconfig", "packaging", "pygments")
TOOLS = ("node", "npm", "tail")
SHOP = {
    ".gitignore": ".venv\n*.egg-info\n__pycache__\n.pytest_cache\n",
    "pyproject.toml": (
        '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
        '[project]\nname = "shop"\nversion = "1"\noptional-dependencies.test = ["pytest"]\n'
    ),
    "src/shop/__init__.py": "def with_tax(cents):\n    return cents\n",
    "tests/test_tax.py": (
        "from shop import with_tax\n\n\ndef test_tax():\n    assert with_tax(100) == 120\n"
    ),
}
SITE = {
    ".gitignore": "node_modules\n",
    "package.json": json.dumps(
        {"name": "site", "workspaces": ["slug"], "scripts": {"test": "check-slug"}}
    ),
    "slug/package.json": json.dumps(
        {"name": "slug", "version": "1.0.0", "bin": {"check-slug": "check.js"}}
    ),
    "slug/index.js": "module.exports = (title) => title;\n",
    "slug/check.js": (
        '#!/usr/bin/env node\nrequire("assert").equal(require("slug")("Hi"), "hi");\n'
    ),
}


def add_projects(site):
    for tool in TOOLS:
        need(found := shutil.which(tool), tool)
        (site.bin / tool).symlink_to(found)
    (wheels := site.bin / "wheels").mkdir()  # A confined setup can read what is on its PATH.
    for name in PACKAGES:
        _pack(importlib.metadata.distribution(name), wheels)
    (site.home / ".config/pip").mkdir(parents=True)
    (site.home / ".config/pip/pip.conf").write_text(
        f"[global]\nno-index = true\nfind-links = {wheels}\ndisable-pip-version-check = true\n"
        "[install]\ncompile = false\n"
    )
    (site.home / ".npmrc").write_text(
        "offline=true\naudit=false\nfund=false\nupdate-notifier=false\n"
    )
    for name, files, install in (("shop", SHOP, "true"), ("site", SITE, "npm install --silent")):
        for path, text in files.items():
            (file := site.home / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        commit = f"{install} && git init -q -b main && git add . && git commit -qm Start"
        subprocess.run(["sh", "-c", commit], cwd=site.home / name, env=site.env, check=True)


def _pack(installed, folder):
    """A wheel of one of the tests' own packages."""
    name = f"{installed.name.lower()}-{installed.version}-py3-none-any.whl"
    with zipfile.ZipFile(folder / name, "w") as wheel:
        for file in installed.files:
            if file.parts[0] != ".." and file.suffix != ".pyc":
                wheel.write(file.locate(), file)
