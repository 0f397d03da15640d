"""A report as one self-contained HTML file, and the parts that every kind of report is made of."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from rich.table import Table

from gnnpipe import __version__
from gnnpipe.report.charts import Bars, Chart
from gnnpipe.report.display import Display
from gnnpipe.report.markup import Content, table, tag
from gnnpipe.report.svg import as_svg

Part = Element | Sequence[Chart]
"""What a section is made of."""

_SCRIPTS = ("save.js", "unpack.js", "view.js", "pick.js", "display.js")
_MOST_WARNINGS = 10


@dataclass
class Page:
    """A page is filled from the top down. It keeps its charts and its event display, so that they can be saved too.

    Attributes:
        warnings: They are shown at the top of the page, and in the terminal.
        hints: They are shown only in the terminal.
    """

    title: str
    warnings: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    header: list[Element] = field(default_factory=list)
    sections: list[Element] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    display: Display | None = None

    def add_tiles(self, tiles: Iterable[tuple[str, str]]) -> None:
        """Each tile is a headline figure and its label."""
        self.header.append(tag("div", *(tag("div", tag("b", value), label) for value, label in tiles), class_="tiles"))

    def add_section(self, key: str, title: str, contents: Iterable[Part]) -> None:
        parts = (each if isinstance(each, Element) else self._grid(each) for each in contents)
        self.sections.append(tag("section", tag("h2", title), *parts, id=f"{key}-section"))

    def _grid(self, charts: Sequence[Chart]) -> Element:
        self.charts += charts
        grid = tag("div", class_="charts wide" if any(isinstance(chart, Bars) for chart in charts) else "charts")
        for chart in charts:
            buttons = (tag("button", kind, value=kind.lower(), title=f"Save as {kind}") for kind in ("PNG", "SVG"))
            grid.append(tag("figure", as_svg(chart), tag("span", *buttons), data_name=chart.name))
        return grid

    def html(self) -> str:
        script = '"use strict";\n' + "\n".join(map(asset, _SCRIPTS))
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        # The browser then runs no script but ours, and fetches nothing.
        policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data: blob:"
        head = tag(
            "head",
            tag("meta", charset="utf-8"),
            tag("meta", http_equiv="Content-Security-Policy", content=policy),
            tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
            tag("meta", name="generator", content=f"gnnpipe {__version__}"),
            tag("title", f"{self.title}: gnnpipe report"),
            tag("link", rel="icon", href="data:,"),
            tag("style", asset("page.css")),
        )
        warnings = self.warnings[:_MOST_WARNINGS]
        if left_out := len(self.warnings) - len(warnings):
            warnings.append(f"And {left_out:,} more.")
        links = (tag("a", section[0].text, href=f"#{section.get('id')}") for section in self.sections)
        body = tag(
            "body",
            tag("header", tag("h1", tag("small", "gnnpipe report"), self.title), *self.header, *map(note, warnings)),
            tag("nav", *links),
            tag("main", *self.sections),
            tag("footer", f"Written by gnnpipe {__version__}."),
            tag("script", script, type="module"),
        )
        return f"<!DOCTYPE html>\n{tostring(tag('html', head, body, lang='en'), encoding='unicode', method='html')}\n"


def asset(name: str) -> str:
    return (files("gnnpipe.report") / "assets" / name).read_text(encoding="utf-8")


def caption(*sentences: str) -> Element:
    return tag("p", " ".join(sentences), class_="caption")


def note(*contents: Content) -> Element:
    return tag("p", *contents, class_="note")


def converted(printed: object) -> Element:
    """Turns a table or a text that was laid out for the terminal into HTML."""
    if not isinstance(printed, Table):
        return caption(str(printed))
    columns = printed.columns
    rows = zip(*(map(str, column.cells) for column in columns), strict=True)
    text_columns = sum(column.justify == "left" for column in columns)
    return tag(
        "div", tag("h3", str(printed.title)), table([str(column.header) for column in columns], rows, text_columns)
    )


def folded_file(path: Path) -> Element:
    text = path.read_text(encoding="utf-8", errors="replace")
    return tag("details", tag("summary", path.name), tag("div", tag("pre", text), class_="scrolls"))
