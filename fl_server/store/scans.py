"""What was found when a job's models were scanned for backdoors."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.dialects.sqlite import insert

from fl_core.learning.backdoors.findings import Scan
from fl_server.store import reserve
from fl_server.store.database import Database, writing
from fl_server.store.schema import scans


class Scans:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, job_id: str, version: int, scan: Scan) -> None:
        """It replaces an earlier scan of that version."""
        result = scan.model_dump_json()
        entry = insert(scans).values(job_id=job_id, version=version, result=result)
        with writing(self._database, from_reserve=reserve.ALL) as db:
            db.execute(entry.on_conflict_do_update(scans.primary_key, set_={"result": result}))

    def of(self, job_id: str, versions: Collection[int]) -> dict[int, Scan]:
        """Of those that have been scanned."""
        query = select(scans.c.version, scans.c.result).where(scans.c.job_id == job_id, scans.c.version.in_(versions))
        with self._database.connect() as db:
            return {version: Scan.model_validate_json(result) for version, result in db.execute(query)}
