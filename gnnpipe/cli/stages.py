"""`gnnpipe stages`."""

import json
import re
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rich.console import Console

    from gnnpipe.config.reference import Key, StageReference


@click.command("stages", short_help="List the stages and their settings.")
@click.argument("spelling", metavar="[TYPE]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
def command(spelling: str | None, as_json: bool) -> None:
    """List the stages, those of installed plugins too, with their settings.

    With TYPE, such as score_cut or my_module:MyStage, describe that stage in full, with its training settings.
    """
    from gnnpipe.cli.terminal import plain_console, showing_log
    from gnnpipe.config.reference import available_stages, describe_keys, describe_stage
    from gnnpipe.config.stage_types import stage_class
    from gnnpipe.stages.base import Stage

    with showing_log(plain_console(stderr=True)):
        classes = available_stages() if spelling is None else {spelling: stage_class(spelling)}
    stages = [describe_stage(*each) for each in classes.items()]
    console = plain_console()
    if as_json:
        described = [asdict(stage) for stage in stages]
        click.echo(json.dumps(described if spelling is None else described[0], indent=2))
    elif spelling is None:
        for stage in stages:
            _print_stage(console, stage, [key for key in stage.settings if key.outermost != "train"])
        console.print("Every stage also takes name and dump. `gnnpipe stages TYPE` adds one's details and training.")
    else:
        _print_stage(console, stages[0], [*stages[0].settings, *describe_keys(Stage)], in_full=True)


def _print_stage(console: "Console", stage: "StageReference", keys: list["Key"], in_full: bool = False) -> None:
    from rich.padding import Padding
    from rich.table import Column, Table
    from rich.text import Text

    def indented(text: str) -> None:
        console.print(Padding(Text(_plain(text)), (0, 0, 0, 2), expand=False))

    console.print(Text.assemble((stage.type, "bold"), "" if stage.source == "built in" else f" ({stage.source})"))
    indented(stage.summary)
    if in_full and stage.details:
        indented(re.sub(r"(?<!\n)\n(?=[^\s-])", " ", stage.details))
    indented(f"Needs: {stage.needs}. Gives: {stage.gives}.")
    headers = ("key", "default", "values", "meaning") if in_full else ("key", "default", "meaning")
    table = Table(*(Column(header, overflow="fold") for header in headers), box=None, show_header=in_full)
    for key in keys:
        values = [_plain(key.values)] if in_full else []
        table.add_row(Text(key.name, "cyan"), key.default_text, *values, _plain(key.description))
    if keys:
        console.print(Padding(table, (0, 0, 0, 3), expand=False))
    console.print()


def _plain(markdown: str) -> str:
    from gnnpipe.config.reference import without_links

    return without_links(markdown).replace("`", "")
