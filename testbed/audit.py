"""An empirical audit: a lower bound on ε from how well the coordinator can tell which canaries took part.

Each canary is in with probability a half. Under (ε, δ)-DP, the number of right guesses is no
better than that of a coin with odds e^ε, but for a chance of 2δ a canary (Steinke, Nasr and
Jagielski's audit in one run).
"""

import numpy as np
from scipy import special, stats
from torch import nn

from fl_client.training.learner import TorchLearner
from fl_core.data.dataset import Dataset
from fl_core.learning.models import factory
from fl_core.privacy.charges import spent
from fl_server.protocol.global_model import GlobalModel
from testbed.toy import FixedLearner, make_clients, make_job, names, run

CANARIES, GUESSES, DELTA = 1000, 200, 1e-6


def lower_bound(scores, included, chance_of_error=0.05):
    """Guesses "in" for the highest scores and "out" for the lowest."""
    order = np.argsort(scores, kind="stable")
    right = np.sum(~included[order[: GUESSES // 2]]) + np.sum(included[order[-GUESSES // 2 :]])
    accuracy = stats.beta.ppf(chance_of_error - 2 * len(scores) * DELTA, right, GUESSES - right + 1)
    return max(0.0, special.logit(accuracy))


def audit_records(epsilon, seed=0):
    """Each canary is a record that lights one pixel of its own. Returns the bound, and the ledger's ε."""
    included = np.random.default_rng(seed).random(CANARIES) < 0.5
    # A label that the job does not know is how a record's contribution is zeroed.
    data = Dataset.from_arrays(np.eye(CANARIES), np.where(included, 0, 9), source="canaries")
    job = make_job(
        model={"name": "linear", "input": [CANARIES]},
        rounds=2,
        secure_aggregation=None,
        training={"batch_size": CANARIES // 2, "epochs": 2, "learning_rate": 1},
        adversarial={"radius": 1e-4, "steps": 1},
        privacy={"unit": "record", "epsilon": epsilon, "delta": DELTA, "clip": 0.1},
    )

    def build(*_):
        return nn.Linear(CANARIES, 2, bias=False)

    clients = make_clients(1, learners={"c00": TorchLearner(data, build=build)}, seed=seed)
    start = GlobalModel.initial(*factory.initial_weights(job, build))
    moved = (run(job, clients, model=start).model.weights - start.weights).reshape(2, CANARIES)
    return lower_bound(moved[0] - moved[1], included), spent(clients["c00"].participant.budget.charges, "record", DELTA)


def audit_clients(epsilon, seed=0, trials=400):
    """Each trial is a masked round, with fresh noise, in which one client's update is there or is zero."""
    included, scores = np.random.default_rng(seed).random(trials) < 0.5, []
    job = make_job(secure_aggregation={"group_size": 3}, privacy={"unit": "client", "epsilon": epsilon, "delta": DELTA})
    for trial, present in enumerate(included):
        learners = dict.fromkeys(names(3), FixedLearner(np.zeros(58))) | {
            "c00": FixedLearner(np.full(58, 5.0 * present))
        }
        clients = make_clients(3, learners=learners, seed=seed * trials + trial)
        scores.append(run(job, clients).model.weights.sum())
    return lower_bound(np.array(scores), included), spent(clients["c00"].participant.budget.charges, "client", DELTA)
