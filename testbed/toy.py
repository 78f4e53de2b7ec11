"""A federation in memory, with a learner that needs no torch."""

import dataclasses

import numpy as np

from fl_client.protocol.effects import Profile
from fl_core.base.randomness import derive_seed
from fl_core.job.files import load_job
from fl_core.job.tasks import TaskSpec
from fl_core.learning.tallies.gauge import Assessed
from fl_core.learning.tasks.table import task_for, task_of
from fl_core.privacy.events import Gaussian
from fl_core.privacy.gaussian import DpSgd
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.statistics.census import census_of
from fl_core.statistics.variables import Observed
from fl_core.vectors.weights import Layout
from fl_server.protocol.effects import CloseEvaluation, CloseRound, Finish
from fl_server.protocol.global_model import GlobalModel
from shieldwall.simulation.network import CONSENTING, Network, SimulatedClient

# The size of the model below, so that a real coordinator and `ToyLearner` agree.
PARAMETERS = 4 * 8 + 8 + 8 * 2 + 2
RECORD_DP = {"unit": "record", "epsilon": 2}


def job_document(**sections):
    return {
        "classes": 2,
        "model": {"name": "mlp", "input": [4], "hidden": 8},
        "rounds": 1,
        "secure_aggregation": {"group_size": 4},
        **sections,
    }


def make_job(**sections):
    return load_job(job_document(**sections))


class ToyLearner:
    """Moves a third of the way to a target of its own."""

    shapes = ()

    def __init__(self, name, parameters=PARAMETERS, records=200):
        self.target = np.random.default_rng(derive_seed(name)).normal(0.5, 0.2, parameters).astype(np.float32)
        self.records = records

    def profile(self, job):
        if not job.has_model:
            return Profile(self.records, 0, 0, lambda: (0.0, 0.0))
        size = len(self.target)
        return Profile(self.records, size, size, lambda: (0.0, 0.18 * self.records), shapes=self.shapes or ((size,),))

    def train(self, work, stopped):
        return (self.target - work.weights) / 3

    def score(self, work, stopped):
        """Of 10 records of class 0, it gets one more right with each round. In statistics, every value is missing."""
        if not work.job.has_model:
            census, nothing = census_of(work.job), Observed(np.full(self.records, np.nan), np.ones(self.records, bool))
            return census.tally(self.records, [np.concatenate(own.variable.count(nothing)) for own in census.entries])
        task, labels = task_of(work.job), np.zeros(10, int)
        logits = np.eye(2, task.outputs)[(np.arange(10) >= work.version).astype(int)]
        tally = task.tally(work.job, full=work.full_tally)
        return tally.of_clean(Assessed(logits, labels)) + tally.of_attacked(Assessed(logits[:4], labels[:4]))


class FixedLearner(ToyLearner):
    def __init__(self, update, parameters=None):
        self.update, self.records = np.asarray(update, np.float32), 200
        self.target = np.zeros(parameters or len(update), np.float32)

    def train(self, work, stopped):
        return self.update


def zero_model(parameters=PARAMETERS):
    return GlobalModel.initial(Layout((("w", (parameters,)),), parameters), np.zeros(parameters, np.float32))


def names(count):
    return [f"c{index:02}" for index in range(count)]


def make_clients(count, *, parameters=PARAMETERS, learners=None, policies=None, seed=0):
    return {
        name: SimulatedClient.seeded(
            name,
            (learners or {}).get(name) or ToyLearner(name, parameters),
            seed,
            (policies or {}).get(name, CONSENTING),
        )
        for name in names(count)
    }


@dataclasses.dataclass
class Run:
    rounds: list
    model: GlobalModel
    ending: Finish
    transcript: list
    evaluations: list = dataclasses.field(default_factory=list)

    def sent(self, kind, name=None):
        return [message for who, message in self.transcript if isinstance(message, kind) and name in (None, who)]

    def faults(self, index=0):
        return {fault.client: fault.reason.value for fault in self.rounds[index].faults}


def run(job, clients, tap=None, *, model=None, job_id="job", stop_after=None, conditions=None):
    """`clients` is a count, or what `make_clients` gives. `tap` may change or drop any message."""
    clients = make_clients(clients) if isinstance(clients, int) else clients
    model = model or zero_model(next(iter(clients.values())).learner.profile(job).parameters)
    result = Run([], model, None, [])

    def recording(name, message):
        message = tap(name, message) if tap else message
        result.transcript.append((name, message))
        return message

    for effect in Network(job, model, clients, recording, job_id, conditions).run():
        if isinstance(effect, CloseRound):
            result.rounds.append(effect.record)
            result.model = effect.model or result.model
            if len(result.rounds) == stop_after:
                break
        elif isinstance(effect, CloseEvaluation):
            result.evaluations.append(effect.record)
        elif isinstance(effect, Finish):
            result.ending = effect
    return result


def tamper(kind, victim, change):
    """A tap that passes one client's messages of one kind through `change`."""
    return lambda name, message: change(message) if isinstance(message, kind) and victim in (name, None) else message


def rewrite(kind, victim, **fields):
    return tamper(kind, victim, lambda message: dataclasses.replace(message, **fields))


def drop(kind, *victims):
    return lambda name, message: None if isinstance(message, kind) and name in victims else message


def dp_sgd_of(job, **event):
    """The steps that a site would be charged for, with that event in place of a calibrated one."""
    if mechanism_of(job).clips_records:
        return DpSgd(Gaussian.model_construct(**event), job.privacy.clip)
    return None


def held_out(data):
    """Of a classifier, whose classes are the data's numbers."""
    from fl_core.learning.evaluation import HeldOut

    task = task_for(TaskSpec("classification", int(data.y.max()) + 1))
    return HeldOut(task, data, data.y, data.x.shape[1:])
