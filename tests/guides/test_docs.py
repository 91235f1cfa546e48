import re
from pathlib import Path

import pytest

from longwatch.parsers.claude import fates as claude_fates
from longwatch.parsers.codex import fates as codex_fates
from longwatch.supervisor.cli import main
from longwatch.supervisor.http.routes import operations

PROJECT = Path(__file__).parents[2]
DOCS = PROJECT / "docs"
EXAMPLES = re.findall(r"```python\n(.*?)```", (DOCS / "python-api.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("number", range(1, 4))  # The first needs a daemon; see tests/client.
def test_the_python_examples_run(number, tmp_path, monkeypatch):
    assert len(EXAMPLES) == 4
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[number], {})


def test_every_command_and_route_is_in_the_manual():
    usage, api = ((DOCS / name).read_text() for name in ("usage.md", "http-api.md"))
    assert [
        name for name in main.commands if not re.search(rf"(`|longwatch ){name}\b", usage)
    ] == []
    paths = {op.path.replace("/v1/sessions/{id}", "S").replace(":path", "") for op in operations}
    assert [path for path in paths if f"{path}`" not in api] == []


def test_links_lead_somewhere():
    for page in [PROJECT / "README.md", *DOCS.rglob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
                ]


def test_the_readme_leads_to_every_page():
    readme = (PROJECT / "README.md").read_text()
    pages = [page.relative_to(PROJECT) for page in DOCS.rglob("*.md")]
    assert [page for page in pages if f"({page})" not in readme] == []


def test_the_page_of_fates_has_every_name_that_the_parsers_know():
    page = (DOCS / "fates.md").read_text()
    names = [
        *claude_fates.FATES,
        *(name for row in codex_fates.TABLE for name in row.names.split()),
    ]
    assert len(names) > 100 and [name for name in names if f"`{name}`" not in page] == []


def test_no_test_module_is_imported_by_another():
    importing = re.compile(r"^\s*(from|import) (tests|\.)[\w. ]*\btest_", re.MULTILINE)
    assert [
        path for path in PROJECT.glob("tests/**/*.py") if importing.search(path.read_text())
    ] == []
