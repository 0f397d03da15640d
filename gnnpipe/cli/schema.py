"""`gnnpipe schema`."""

import click


@click.command("schema", short_help="Print the JSON Schema of configs, for editors.")
def command() -> None:
    """Print the JSON Schema of configs, with the stages of installed plugins.

    An editor with YAML support completes and checks a config whose first line is

    \b
    # yaml-language-server: $schema=PATH/TO/THE/SCHEMA.json
    """
    from gnnpipe.cli.terminal import plain_console, showing_log
    from gnnpipe.config.json_schema import schema_text
    from gnnpipe.config.reference import available_stages

    with showing_log(plain_console(stderr=True)):
        click.echo(schema_text(available_stages()), nl=False)
