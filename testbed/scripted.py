"""A coordinator's worker whose scores are set by the test, and a site that fails when it is told to."""

from fl_core.base.metrics import ACCURACY, ROBUST_ACCURACY, Metric
from testbed.federation import ToyWorker
from testbed.toy import PARAMETERS, ToyLearner


class ScriptedWorker(ToyWorker):
    """`script` has, for a job's name, the clean and robust accuracy of each version. Other versions go unmeasured."""

    def __init__(self, script, data="test.npz"):
        super().__init__(PARAMETERS)
        self.script = script
        self.evaluation_data = self.evaluation_name = data

    def check_data(self):
        pass

    def doubts(self, job, model):
        return []

    def descent(self, job, model):
        return None

    def test_loss(self, job, model):
        return 0.0

    def evaluate(self, job, model):
        clean, robust = self.script[job.name][int(model.stem.rpartition("-")[2])]
        return Metric(ACCURACY, clean, "higher"), Metric(ROBUST_ACCURACY, robust, "higher")


def failing_in(*rounds):
    class Failing(ToyLearner):
        def train(self, work, stopped):
            if work.round in rounds:
                raise RuntimeError("as the test asks")
            return super().train(work, stopped)

    return Failing
