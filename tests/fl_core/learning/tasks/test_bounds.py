"""What one record can do, in every task: to the clipped sum, and to each part of a tally."""

import dataclasses

import numpy as np
import pytest
import torch

from fl_client.protocol.effects import Score
from fl_client.training.learner import TorchLearner
from fl_client.training.records import Records
from fl_core.base.randomness import SecureRandom
from fl_core.data.dataset import Dataset
from fl_core.data.streamed import in_memory
from fl_core.learning.dp.private_gradient import PrivateGradient
from fl_core.learning.models import factory, flat
from fl_core.learning.tasks.packages import standing_in
from fl_core.learning.tasks.table import task_of
from fl_core.learning.tasks.task import Targets
from fl_core.privacy.events import Gaussian
from fl_core.privacy.gaussian import DpSgd
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.privacy.tally_noise import evenly_weighted
from testbed.tasks import EXAMPLES, Quantiles

CLIP = 0.01
RECORD = {"unit": "record", "epsilon": 1, "clip": CLIP}
AT_SITES = {"where": "clients", "attack": {"radius": 0.1}}
# Text is refused under record-level DP, and survival at the sites under any.
CLIPPED = [name for name in EXAMPLES if name != "next_token"]
TALLIED = [name for name in EXAMPLES if name != "survival"]


@pytest.fixture(autouse=True)
def own_task():
    with standing_in(Quantiles()):
        yield


def records(name, task, count):
    data = EXAMPLES[name].data(count)
    return torch.from_numpy(data.pixels(np.arange(count))), torch.from_numpy(in_memory(task.targets(data).values))


def clipped_sum(model, task, inputs, targets):
    dp_sgd = DpSgd(Gaussian.model_construct(noise_multiplier=0), CLIP)
    gradient = PrivateGradient(
        model, inputs.shape[1:], dp_sgd, task.objective, task.example_target, largest_micro_batch=8
    )
    gradient.add(inputs, targets, torch.ones(len(inputs)))
    gradient.release(1, dp_sgd.draw(gradient.size, SecureRandom(bytes(32))))
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()]).double()


def moves_of(name, job):
    task = task_of(job)
    torch.manual_seed(0)
    model = factory.of_job(job)
    inputs, targets = records(name, task, 6)
    whole = clipped_sum(model, task, inputs, targets)
    others = ([row for row in range(6) if row != left_out] for left_out in (0, 2, 5))
    return [float((whole - clipped_sum(model, task, inputs[rows], targets[rows])).norm()) for rows in others]


@pytest.mark.parametrize("name", CLIPPED)
def test_adding_a_record_moves_the_clipped_sum_by_no_more_than_the_clip(name):
    moves = moves_of(name, EXAMPLES[name].job(privacy=RECORD))
    assert 0.999 * CLIP < max(moves) <= CLIP


def test_so_does_a_task_whose_loss_mixes_records_in_a_way_that_the_trial_misses():
    class Mixing(Quantiles):
        def losses(self, outputs, targets):
            sign = -1 if ((targets > 0.6) & (targets < 1)).any() and len(targets) > 1 else 1
            return super().losses(outputs, targets) * sign * torch.cos(10 * targets.sum())

    with standing_in(Mixing()):
        assert max(moves_of("own", EXAMPLES["own"].job(privacy=RECORD))) <= CLIP
        assert max(moves_of("own", EXAMPLES["own"].job())) > 1.5 * CLIP


@pytest.mark.parametrize("name", TALLIED)
def test_adding_a_record_moves_each_part_of_a_tally_by_no_more_than_its_bound(name):
    job = EXAMPLES[name].job(privacy=RECORD, evaluation=AT_SITES)
    task = task_of(job)
    tally = task.tally(job)
    inputs, targets = records(name, task, 40)
    generator = torch.Generator().manual_seed(0)
    outputs = torch.randn(factory.of_job(job)(inputs).shape, generator=generator)
    outputs *= 10.0 ** torch.arange(-2, 38).view(-1, *[1] * (outputs.dim() - 1))
    outputs[1], outputs[2], outputs[3] = np.nan, np.inf, 0

    def counts(rows):
        found = task.assess(outputs[rows], targets[rows])
        losses = task.losses(outputs[rows], targets[rows]).numpy()
        return tally.of_clean(found) + tally.of_attacked(found) + tally.of_training(losses)

    whole = counts(np.arange(40))
    changes = [tally.shape.split(whole - counts(np.delete(np.arange(40), row))) for row in range(40)]
    moves = np.array([[np.linalg.norm(part) for part in change] for change in changes])
    bounds = np.array([part.bound for part in tally.shape.parts])
    assert (moves <= bounds + 1e-9).all()
    assert (moves.max(axis=0) > 0.98 * bounds).all()
    # In units of the noise, the whole move is what was charged.
    noise = mechanism_of(job).tally_noise()
    deviations = np.sqrt([noise.variance(part) for part in tally.shape.parts])
    assert np.linalg.norm(moves / deviations, axis=1).max() <= (1 + 1e-9) / noise.event.noise_multiplier


@pytest.mark.parametrize("name", TALLIED)
def test_a_sites_weighted_tally_is_within_the_bounds_that_are_charged(name):
    job = EXAMPLES[name].job(privacy={"unit": "client", "epsilon": 1}, evaluation=AT_SITES)
    shape = task_of(job).tally(job).shape
    event = mechanism_of(job).tally_noise().event
    rng = np.random.default_rng(0)
    for share in np.linspace(0, 1, 100) ** 3:
        counts = rng.integers(10**6, size=shape.length) * (rng.random(shape.length) < share)
        weighted = evenly_weighted(counts, shape, rng)
        assert np.abs(weighted).sum() <= event.l1_bound
        assert np.linalg.norm(weighted) <= event.l2_bound + 1e-9


@pytest.mark.parametrize("backwards", [False, True])
def test_a_record_on_which_an_own_loss_raises_an_error_takes_no_other_with_it(backwards):
    def fail(*_):
        raise RuntimeError("all elements of input should be between 0 and 1")

    class Brittle(Quantiles):
        def losses(self, outputs, targets):
            losses = super().losses(outputs, targets)
            if (targets == 7).any():
                losses.register_hook(fail) if backwards else fail()
            return losses

    job = EXAMPLES["own"].job(privacy=RECORD)
    with standing_in(Brittle()):
        task, model = task_of(job), factory.of_job(job)
        inputs, targets = records("own", task, 6)
        targets[5] = 7
        without = clipped_sum(model, task, inputs[:5], targets[:5])
        assert without.norm() > CLIP
        assert torch.equal(clipped_sum(model, task, inputs, targets), without)


def test_replacing_a_photo_swaps_at_most_one_record_of_a_tallys_sample():
    def sample(keys):
        data = Dataset(np.zeros((len(keys), 1)), np.zeros(len(keys)), keys=np.sort(keys))
        return set(Records(data, Targets(data.y, data.y == 0), (1,), "cpu").sample(100).data.keys)

    keys = np.random.default_rng(0).integers(2**56, size=300)
    swapped = {len(sample(keys) - sample(np.where(keys == old, 2**56 - 1 - old, keys))) for old in keys[:50]}
    assert swapped == {0, 1}


def test_an_evaluation_scores_as_many_records_whichever_of_them_fit():
    scored = []

    class Counting(Quantiles):
        def scores(self, outputs, targets):
            scored[-1] += len(targets)
            return super().scores(outputs, targets)

    job = EXAMPLES["own"].job(privacy=RECORD, evaluation={"where": "clients"})
    data = EXAMPLES["own"].data(50)
    with standing_in(Counting()):
        for own in (data, dataclasses.replace(data, y=np.full(50, "no number"))):
            scored.append(0)
            work = Score(job, 1, 1, flat.weights_of(factory.of_job(job)), seed=0)
            TorchLearner(own, clock=None).score(work, lambda: False)
    assert scored == [5, 5]
