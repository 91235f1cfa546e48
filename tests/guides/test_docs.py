import re
import runpy
from pathlib import Path

import pytest

from longwatch.parsers.claude import fates as claude_fates
from longwatch.parsers.codex import fates as codex_fates
from longwatch.supervisor.cli import main
from longwatch.supervisor.http.routes import operations

PROJECT = Path(__file__).parents[2]
DOCS = PROJECT / "docs"
MOST_WORDS = 27_000
EXAMPLES = re.findall(r"```python\n(.*?)```", (DOCS / "python-api.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("number", range(1, 4))  # The first needs a daemon; see tests/client.
def test_the_python_examples_run(number, tmp_path, monkeypatch):
    assert len(EXAMPLES) == 4
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[number], {})


def test_the_references_are_those_that_the_code_gives():
    for page, text in runpy.run_path(str(DOCS / "generate.py"))["pages"]().items():
        assert page.read_text() == text, "run `make docs`"
    commands, routes = ((DOCS / f"reference/{n}.md").read_text() for n in ("commands", "routes"))
    assert [name for name in main.commands if f"### {name}" not in commands] == []
    assert len(re.findall(r"^\|`[A-Z]+ ", routes, re.MULTILINE)) == len(operations)


def test_the_manual_for_users_stays_short():
    pages = [page for page in DOCS.rglob("*.md") if page.parent.name != "contributors"]
    texts = (page.read_text() for page in (PROJECT / "README.md", *pages))
    assert sum(len(re.findall(r"\S*\w\S*", text)) for text in texts) < MOST_WORDS


def test_links_lead_somewhere():
    for page in [*PROJECT.glob("*.md"), *DOCS.rglob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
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
    page = (DOCS / "contributors/fates.md").read_text()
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
