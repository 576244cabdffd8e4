"""`clean`."""

import click

from pipeline.base.cache import cache_dir
from pipeline.maintenance import clean as cleaning
from pipeline.reports.console import table


@click.command(epilog="Example: pipeline clean compiles builds")
@click.argument("names", metavar="[PART]...", nargs=-1, type=click.Choice(list(cleaning.PARTS)))
@click.option("--all", "everything", is_flag=True, help="Free every part.")
@click.option("--dry-run", is_flag=True, help="Only show the sizes.")
def clean(names: tuple[str, ...], everything: bool, dry_run: bool) -> None:
    """Show the cache's parts and free some. With no part named, only what killed jobs left."""
    parts, busy = cleaning.clean(() if dry_run else cleaning.PARTS if everything else names or ("work",))
    rows = [(part.name, f"{part.size / 1e6:,.0f} MB", "freed" if part.freed else "", part.holds) for part in parts]
    click.echo(f"{cache_dir()}\n{table(('PART', 'SIZE', '', 'HOLDS'), rows)}")
    if busy and not dry_run:
        click.echo("Nothing was freed, because a run is using the cache. Try again when it has ended.", err=True)
