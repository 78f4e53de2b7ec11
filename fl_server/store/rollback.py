"""Notices a database that is older than the checkpoints beside it, as one is that was put back by hand.

It would use round numbers again, show sites as having spent less, and delete the later models as leftovers.
`restore` guards against each of those.
"""

from pathlib import Path

from sqlalchemy import func, select

from fl_server.store.checkpoints import Checkpoints
from fl_server.store.database import Database
from fl_server.store.loss import LostDatabaseError
from fl_server.store.schema import checkpoints


def require_no_rollback(database: Database, folder: Path) -> None:
    """For a folder whose coordinator is not running."""
    row = checkpoints.c
    query = select(row.job_id, func.max(row.version).label("latest")).group_by(row.job_id)
    with database.connect() as db:
        committed = {own.job_id: own.latest for own in db.execute(query)}
    for path in sorted(folder.glob("checkpoints/*")):
        on_disk = Checkpoints(folder, path.name).latest_on_disk()
        # Files are written before their commit, so a crash may leave them one version ahead.
        if on_disk > committed.get(path.name, -1) + 1:
            what = f"is older than {path}, whose version {on_disk} it does not know"
            raise LostDatabaseError(folder, f"{what} (if that job does not belong here, move its folder away)")
