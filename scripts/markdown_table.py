"""Figures as the Markdown tables that the scripts print for the docs."""

from collections.abc import Sequence


def markdown_table(lines: Sequence[Sequence[str]], text_columns: int) -> str:
    """The first line is the header. Columns after the first `text_columns` hold numbers, and align right."""
    header, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([header, "|" + "---|" * text_columns + "--:|" * (len(lines[0]) - text_columns), *body])
