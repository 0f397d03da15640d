"""HTML and SVG are built as a tree, never from strings, so that no name in a user's file can become markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Content = Element | str | None


def tag(name: str, /, *children: Content, **attributes: str | float) -> Element:
    """In an attribute's name, `_` stands for `-`, and a trailing `_` is dropped. Children that are None are skipped."""
    element = Element(
        name,
        {
            key.removesuffix("_").replace("_", "-"): value if isinstance(value, str) else f"{round(value, 2):g}"
            for key, value in attributes.items()
        },
    )
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> Element:
    """Columns after the first `text_columns` hold numbers."""

    def row(cell: str, texts: Sequence[str]) -> Element:
        kinds = ("text" if at < text_columns else "number" for at in range(len(texts)))
        return tag("tr", *(tag(cell, text, class_=kind) for text, kind in zip(texts, kinds, strict=True)))

    head = tag("thead", row("th", header)) if header else None
    return tag("div", tag("table", head, tag("tbody", *(row("td", texts) for texts in rows))), class_="scrolls")
