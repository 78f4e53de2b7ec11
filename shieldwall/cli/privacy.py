"""`shieldwall privacy`."""

import json
import time
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from fl_core.base.errors import InputError
from shieldwall.cli.options import Json, MaybeServerDir, Url

app = Typer(help="Report on privacy spent.", no_args_is_help=True)


@app.command()
def report(
    server_dir: MaybeServerDir = None,
    url: Url = None,
    client_dir: Annotated[Path | None, Option(help="Report on this site alone, from its own ledger.")] = None,
    out: Annotated[
        Path | None, Option(help="Write it to a file: HTML if the name ends in .html, else Markdown.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a document for a privacy officer: what each client has spent, on what, and what that promises."""
    from dashboard.reports.privacy_report import as_html, as_markdown
    from fl_client.store.folder import ClientFolder
    from fl_core.base.files import write_atomically
    from fl_core.privacy.statement import Statement
    from shieldwall.remote import Remote

    if sum(source is not None for source in (server_dir, url, client_dir)) != 1:
        raise InputError("Give one of --server-dir, --url and --client-dir.")
    if client_dir:
        statements = [ClientFolder.open(client_dir).statement()]
    else:
        statements = [Statement.model_validate(item) for item in Remote.find(server_dir, url).get_all("/privacy")]
    if as_json:
        document = json.dumps([item.model_dump() for item in statements], indent=2)
    else:
        document = as_markdown(statements, from_site=client_dir is not None, now=time.time())
        document = as_html(document) if out and out.suffix.lower() in (".html", ".htm") else document
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, f"{document}\n".encode(), private=False)
    else:
        print(document)
