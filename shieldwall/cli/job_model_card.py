"""`shieldwall job model-card`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from shieldwall.cli.options import JobId, Json, MaybeServerDir, Url


def model_card(
    job_id: JobId,
    server_dir: MaybeServerDir = None,
    url: Url = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write it to a file.")] = None,
    as_json: Json = False,
) -> None:
    """Describe a finished job's model in Markdown: its task, sites, protections, epsilon and metrics."""
    from fl_core.base.files import write_atomically
    from shieldwall.remote import Remote

    remote = Remote.find(server_dir, url)
    if as_json:
        document = json.dumps(remote.model_card(job_id).model_dump(), indent=2) + "\n"
    else:
        document = remote.model_card_markdown(job_id)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, document.encode(), private=False)
    else:
        print(document, end="")
