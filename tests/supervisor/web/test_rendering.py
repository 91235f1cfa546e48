"""Markdown is rendered without dropping text, and without holding the daemon up."""

import re

import psutil
import pytest

from longwatch.supervisor.render.markup import to_html
from tests.support.site import eventually, is_alive


@pytest.mark.parametrize(
    "markdown",
    [
        *("".join("  " * n + "- x\n" for n in range(depth)) + "\nthe end" for depth in (10, 40)),
        "> " * 500 + "the end",
        "| command | use |\n|-|-|\n| `ls | wc -l` | the end |",
        "> a | b\r\n> -|-\r\n> 1 | 2 | the end",
    ],
)
def test_no_text_is_dropped(markdown):
    assert "the end" in to_html(markdown)


def test_a_table_whose_cells_fit_is_a_table():
    assert to_html("| a | b |\n|-|-|\n| `x \\| y` | 2 |\n| 3 |\n").count("<td>") == 4


def test_a_bare_url_is_a_link_and_a_file_name_is_not():
    html = to_html("See https://example.org/a_(b). `http://code.example` setup.py git@example.org")
    assert re.findall(r'href="(.*?)"', html) == ["https://example.org/a_(b)"]
    assert "href" not in to_html("ftp://example.org //example.org javascript:alert(1)")


@pytest.mark.slow
def test_code_that_sends_a_lexer_astray_costs_the_daemon_nothing(site):
    daemon = psutil.Process(site.start().daemon.pid)
    before = sum(daemon.cpu_times()[:2])
    [html] = site.post("/render", texts=["```c\nx" + "\n" * 19_000 + "y\n```\n*z*"])["html"]
    assert "\ny\n</code></pre>" in html and "<em>z</em>" in html
    assert sum(daemon.cpu_times()[:2]) - before < 1


@pytest.mark.slow
def test_the_renderer_is_replaced_when_it_dies_and_never_outlives_its_daemon(site):
    def renderer():
        assert site.post("/render", texts=["é"])["html"] == ["<p>é</p>\n"]
        [child] = psutil.Process(site.daemon.pid).children()
        return child

    site.start()
    (first := renderer()).kill()
    eventually(lambda: not is_alive(first.pid))
    second = renderer()
    site.cli("restart")
    assert not psutil.pid_exists(second.pid)
    third = renderer()
    site.kill()
    eventually(lambda: not is_alive(third.pid))


@pytest.mark.parametrize(
    ("markdown", "shown"),
    [
        ("See [the cache](src/cache.py:12).", "See the cache <code>src/cache.py:12</code>."),
        ("[`a.py`](a.py)", "<code>a.py</code>"),
        ("[a](<file:///my dir/a>)", "a <code>file:///my dir/a</code>"),
        ("handlers[name](event)", "handlers[name](event)"),
        ("[a](//xn--ib9b/x)", "a <code>//?/x</code>"),
        ("[note]: text", "[note]: text"),
        ("[c](javascript:alert(3))", "[c](javascript:alert(3))"),
        ("- [ ] one\n- [x] two", "☐ one ☑ two"),
    ],
)
def test_a_file_link_and_a_task_list_are_not_left_raw(markdown, shown):
    assert " ".join(re.sub("</?(p|ul|li)>", "", to_html(markdown)).split()) == shown
