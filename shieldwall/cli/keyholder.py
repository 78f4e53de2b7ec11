"""`shieldwall keyholder`."""

import signal

from typer import Typer

from shieldwall.cli.options import ClientDir, LogJson
from shieldwall.cli.output import log_as_json, remark

app = Typer(help="Hold the secret key of homomorphic jobs, apart from the coordinator.", no_args_is_help=True)


@app.command()
def run(client_dir: ClientDir, log_json: LogJson = False) -> None:
    """Decrypt each group's sum, and nothing else. Enrol first, as a site does, with `shieldwall client join`."""
    from fl_client.runtime.keyholder_daemon import KeyHolderDaemon
    from fl_client.store.folder import ClientFolder
    from fl_core.base.files import locked

    if log_json:
        log_as_json()
    folder = ClientFolder.open(client_dir)
    with locked(client_dir):
        daemon = KeyHolderDaemon(folder)
        remark(f"Jobs name this key holder as {folder.membership.name}. Sites pin it as {folder.fingerprint()}.")
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: daemon.stop())
        daemon.run()
