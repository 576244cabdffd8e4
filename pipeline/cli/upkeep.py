"""Commands for looking at results and keeping the machine tidy."""

from pathlib import Path

import click

from pipeline.base.cache import cache_dir
from pipeline.base.files import write_bytes
from pipeline.cli.common import Invocation, selection_options
from pipeline.maintenance import clean as cleaning
from pipeline.model.cell import Selection
from pipeline.reports.console import table

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(epilog="Example: pipeline report --variant cuda116 --junit results.xml")
@selection_options(allow_all=True)
@click.option("-o", "--html", type=_FILE, help="Where to write the page. Default: output/report.html.")
@click.option("--junit", type=_FILE, help="Where to write JUnit XML. Default: beside the page.")
@click.pass_obj
def report(invocation: Invocation, selection: Selection, html: Path | None, junit: Path | None) -> None:
    """Write a page of results, and the same as JUnit XML."""
    from pipeline.building.overview import overview
    from pipeline.reports.junit import junit as as_junit
    from pipeline.reports.page import page

    standings = overview(invocation.project, selection)
    html = html or invocation.project.output / "report.html"
    junit = junit or html.with_suffix(".xml")
    write_bytes(html, page(invocation.project.root.name, standings).encode())
    write_bytes(junit, as_junit(standings))
    click.echo(f"{html}\n{junit}")


@click.command(epilog="Example: pipeline clean compiles builds")
@click.argument("names", metavar="[PART]...", nargs=-1, type=click.Choice(list(cleaning.PARTS)))
@click.option("--all", "everything", is_flag=True, help="Free every part.")
@click.option("--dry-run", is_flag=True, help="Only show the sizes.")
def clean(names: tuple[str, ...], everything: bool, dry_run: bool) -> None:
    """Show the cache's parts and free some. With no part named, only what killed jobs left."""
    parts, busy = cleaning.clean(() if dry_run else cleaning.PARTS if everything else names or ("work",))
    rows = [(part.name, f"{part.size / 1e6:,.0f} MB", "freed" * part.freed, part.holds) for part in parts]
    click.echo(f"{cache_dir()}\n{table(('PART', 'SIZE', '', 'HOLDS'), rows)}")
    if busy and not dry_run:
        click.echo("Nothing was freed, because a run is using the cache. Try again when it has ended.", err=True)
