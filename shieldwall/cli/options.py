"""Options that several commands share."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_SERVER_DIR_HELP = "The coordinator's state folder, on its machine."
ServerDir = Annotated[Path, Option("--server-dir", help=_SERVER_DIR_HELP)]
MaybeServerDir = Annotated[Path | None, Option("--server-dir", help=_SERVER_DIR_HELP)]
Url = Annotated[
    str | None, Option("--url", help="The dashboard's address, from elsewhere. Put a token in SHIELDWALL_TOKEN.")
]
ClientDir = Annotated[Path, Option("--client-dir", help="The site's state folder.")]
Json = Annotated[bool, Option("--json", help="Print JSON, in which accuracies run from 0 to 1.")]
JobFile = Annotated[Path, Argument(metavar="JOB", help="A job file.")]
JobId = Annotated[str, Argument(metavar="ID", help="A job's id, which `job list` or `client jobs` shows.")]
Overrides = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY.PATH=VALUE",
        help="Change a key of the job. privacy=null removes that section. Repeatable.",
    ),
]
DATA_HELP = (
    "A table, a folder of photos or scans, a label file, an .npz, builtin:NAME, or a .yaml that describes the data."
)
Data = Annotated[str, Option("--data", help=DATA_HELP)]
Out = Annotated[Path, Option("--out", help="The folder for the results.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
Clients = Annotated[int, Option("--clients", min=1, max=100_000, help="The number of clients.")]
Partition = Annotated[
    str,
    Option(
        "--partition",
        help="Deal records as iid (evenly), dirichlet:B (a smaller B is more uneven), or natural (by site).",
    ),
]
Limit = Annotated[int | None, Option("--limit", min=1, help="Use only the first N training records.")]
Dropout = Annotated[float, Option("--dropout", min=0, max=0.999, help="Each client's chance of vanishing in a round.")]
Seed = Annotated[int, Option(min=0, max=2**31, help="The seed of the random choices.")]
LogJson = Annotated[bool, Option("--log-json", help="Log one JSON object a line.")]
AUX_DATA_HELP = "Unlabelled images, for a job with ngpa: a folder, or an .npz with the array x."
AuxData = Annotated[str | None, Option(metavar="DATA", help=AUX_DATA_HELP)]


class Device(str, Enum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


WhichDevice = Annotated[
    Device, Option("--device", case_sensitive=False, help="Where to train. auto takes a GPU if there is one.")
]
