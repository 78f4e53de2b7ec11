"""The round in which `backdoor_defence` repairs the last model.

It is stored like any other, and makes a version of its own. So no version ever changes, a crash loses nothing that a
site has paid for, and the sites measure and collect the repaired model as they would any last one.
"""

from fl_core.base.arrays import Floats
from fl_core.learning.backdoors.findings import Scan
from fl_server.protocol.effects import CloseRound, Finish, OpenRound
from fl_server.protocol.progress import Progress
from fl_server.records.rounds import RepairRecord, RoundRecord


def repair_round(
    progress: Progress, weights: Floats, before: Scan, ending: Finish, seconds: float
) -> tuple[OpenRound, CloseRound]:
    model = progress.model.replaced(weights)
    opened = RoundRecord(round=progress.last_round + 1, status="running", selected=[], coordinates=0, bits=0)
    repair = RepairRecord(
        records=before.records, suspect_classes=before.classes, job_status=ending.status, job_detail=ending.detail
    )
    outcome = {"status": "committed", "version": model.version, "seconds": seconds, "repair": repair}
    return OpenRound(opened, progress.fixed_groups), CloseRound(opened.model_copy(update=outcome), model)


def ending_after(repair: RepairRecord) -> Finish:
    ending = Finish(repair.job_status, repair.job_detail)
    return ending.adding(repair.words) if repair.suspect_classes else ending
