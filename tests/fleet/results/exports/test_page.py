import re
from contextlib import closing
from html.parser import HTMLParser

import pytest

from fleet.field import open_field
from fleet.results.exports.page import as_page
from tests.fleet.results.exports.winners import like, of


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_report_is_one_page_with_its_plots_and_failures(fleet, tuned, tmp_path):
    fleet("report", "--to", tmp_path / "my report.html")
    page = Page((tmp_path / "my report.html").read_text())
    assert sum(tag == "svg" for tag, _ in page.tags) == 2 * 3  # Progress, and each knob.
    assert sum(given.get("class") == "winner" for _, given in page.tags) == 2 * 3
    assert (
        page.text.count("error: #error no such mode")
        == page.text.count("Winner" + "TILE=8 MODE=1")
        == 2
    )
    places = [given[key] for _, given in page.tags for key in ("src", "href") if key in given]
    assert places == ["#search-0", "#search-1"]
    assert not re.search(r"url\(|@import|\bnan\b", page.text)


def test_names_from_the_field_are_text_and_never_markup(tuned):
    name = "<script>alert(1)</script>"
    with closing(open_field(None)) as field:
        page = Page(as_page(field, of(like(tuned, {"TILE": name}, task=name, device=name))))
    assert "script" not in {tag for tag, _ in page.tags}
    assert page.text.count(name) >= 3


@pytest.mark.slow
def test_no_file_for_people_has_a_terminal_s_escapes(fleet, tmp_path):
    (tmp_path / "task.toml").write_text(r"""
name = "colours"
knobs = { A = [0, 1] }
timing = { contended = "admit" }
[kernel.command]
check = "significance"
version = ["printf", '\033[1mtool\033(B\033[m 1.0\001']
measure = ["sh", "-c", '[ $A = 0 ] && echo 1 || { printf "\033[31mvery\033[0m bad\007"; false; }']
""")
    fleet("tune", tmp_path)
    fleet("release", "--note", "a \x1b]8;;file:///x\x1b\\link\x1b]8;;\x1b\\ \x9b \x1b[")
    page = fleet("report", "--release", "latest", "--to", "-").stdout
    assert all(text in page for text in ("very bad?", "tool 1.0?", "a link ? ?["))
    forms = "csv", "header", "json", "hanzo", "t4", "kernel-tuner"
    for text in page, *(fleet("export", "--format", form).stdout for form in forms):
        assert "".join(text.split()).isprintable()
