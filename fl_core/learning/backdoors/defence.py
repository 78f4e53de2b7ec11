"""`backdoor_defence`, as the coordinator and the simulator both carry it out."""

from torch import nn

from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset
from fl_core.job.schema import Job
from fl_core.learning.backdoors.clean_records import CleanRecords, require_enough
from fl_core.learning.backdoors.findings import Scan
from fl_core.learning.backdoors.repairing import repair
from fl_core.learning.devices import suitable_threads
from fl_core.learning.evaluation import HeldOut
from fl_core.learning.models import flat


def require_clean_records(data: Dataset, job: Job) -> None:
    """Before any site trains."""
    if job.backdoor_defence:
        try:
            require_enough(HeldOut.set_aside_by(data, job))
        except InputError as error:
            raise InputError(f"backdoor_defence may use half of the test data. {error}") from None


def repaired(model: nn.Module, weights: Floats, data: Dataset, job: Job) -> tuple[Floats, Scan]:
    """The new weights, and the scan of the old ones. `data` is all of the coordinator's, and `model` is overwritten."""
    if job.backdoor_defence is None:
        raise ValueError("the job has no backdoor_defence")
    flat.load_weights(model, weights)
    clean = CleanRecords.of(HeldOut.set_aside_by(data, job))
    with suitable_threads(len(weights)):
        before = repair(model, clean, job.backdoor_defence.passes, job.adversarial)
    return flat.weights_of(model), before
