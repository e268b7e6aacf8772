"""`tileprof layout`."""

import click


@click.command()
@click.argument("text", metavar="LAYOUT")
def layout(text: str) -> None:
    """Show where a CuTe layout puts its elements, and what accessing them costs."""
    click.echo(text)
