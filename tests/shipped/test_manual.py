"""The commands of the README and the quick start work as shown, and the manual's links lead somewhere."""

import re
import shlex
import sys
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

import pytest
from click.testing import CliRunner

from gnnpipe.cli import main
from gnnpipe.io.readers.formats import READERS
from tests.support.required import require

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
CONTRIBUTING = CHECKOUT / "CONTRIBUTING.md"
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


def test_the_examples_for_contributors_pass_their_own_tests(context, tmp_path, monkeypatch):
    examples = re.findall(r"^```\w+\n(?:#|//) (\S+)\n(.*?)^```", CONTRIBUTING.read_text(), re.MULTILINE | re.DOTALL)
    modules = {}
    for name, text in examples:
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if path.suffix == ".py":
            spec = spec_from_file_location(name.removesuffix(".py").replace("/", "."), path)
            modules[path.stem] = module = module_from_spec(spec)
            monkeypatch.setitem(sys.modules, spec.name, module)
            spec.loader.exec_module(module)
    (tmp_path / "gnnpipe/kernels/runtime").symlink_to(CHECKOUT / "gnnpipe/kernels/runtime")
    assert modules["length"].mark_short.twin is not None
    modules["test_length_cut"].test_long_edges_are_dropped(context)
    modules["test_length"].test_it_agrees_with_numpy(context)
    (events := tmp_path / "events").mkdir()
    READERS.insert(0, modules["points"].Points())
    try:
        modules["test_points"].test_points_are_read(events)
    finally:
        del READERS[0]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, CONTRIBUTING, CHECKOUT / "data/README.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text())):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
