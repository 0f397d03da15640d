"""The commands of the README and the quick start work as shown, and the manual's links lead somewhere."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest
from click.testing import CliRunner

from gnnpipe.cli import main
from tests.support.required import require

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def commands_in(page):
    blocks = [text for language, text in FENCED.findall((CHECKOUT / page).read_text()) if language == "sh"]
    return [words for block in blocks for line in block.splitlines() if (words := shlex.split(line, comments=True))]


@pytest.mark.parametrize(
    ("page", "results"),
    [
        ("README.md", ["out/report.html", "out/event000000000-tracks.csv"]),
        ("docs/quick-start.md", ["out/report.html", "my.yaml", "loose/event000000001-tracks.parquet"]),
    ],
)
def test_the_commands_work_outside_the_checkout(page, results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for program, *arguments in commands_in(page):
        if program == "gnnpipe":
            require(arguments[0] != "simulate" or find_spec("acts"), "pyacts is not installed")
            result = CliRunner().invoke(main, arguments)
            assert result.exit_code == 0, f"{arguments}: {result.output}"
        elif program != "pip":  # test_files.py installs the package.
            assert program in (CHECKOUT / ".ci/run").read_text()
    assert [name for name in results if not (tmp_path / name).is_file()] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text())):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
