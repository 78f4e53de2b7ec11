import re

import numpy as np
import pytest
import torch

from fl_core.base.errors import InputError
from fl_core.job.files import job_from_json, load_job
from fl_core.job.sections.model import Model
from fl_core.learning.augmentation import Moves
from fl_core.learning.models import factory
from fl_core.learning.models.factory import initial_weights
from fl_core.learning.tasks.table import task_of
from fl_core.review.feasibility import require_feasible
from fl_core.vectors.model_file import read_model, serialise_model

JOBS = {
    "classification": {"classes": 3, "model": {"name": "mlp", "input": [4]}},
    "regression": {"regression": {"range": [10, 20]}, "model": {"name": "mlp", "input": [4]}},
    "next_token": {"vocabulary": ["a", "b", "c"], "model": {"name": "lstm", "input": [4], "hidden": 4}},
}


def job_of(keys, **more):
    return load_job({"rounds": 1, **JOBS[keys], **more})


@pytest.mark.parametrize("name", JOBS)
def test_a_task_follows_from_the_keys_or_is_named_and_the_model_is_the_same(name, tmp_path):
    implied, named = job_of(name), job_of(name, task=name.upper())
    assert implied.task_spec == named.task_spec
    assert implied.task_spec.name == name
    (tmp_path / "named").write_bytes(serialise_model(named, *initial_weights(named)))
    (tmp_path / "implied").write_bytes(serialise_model(implied, *initial_weights(implied)))
    first, second = read_model(tmp_path / "named"), read_model(tmp_path / "implied")
    assert (first.job_keys, first.weights.tobytes()) == (second.job_keys, second.weights.tobytes())
    assert first.task_spec == named.task_spec


@pytest.mark.parametrize(("name", "keys"), [(name, keys) for name in JOBS for keys in JOBS if name != keys])
def test_a_task_that_the_keys_contradict_is_refused(name, keys):
    with pytest.raises(InputError, match=f"task: {name} is described by"):
        job_of(keys, task=name)


TABLE = {"columns": [{"name": "age", "range": [0, 100]}]}
OUTCOMES = {"time": "days", "event": "died"}
SURVIVAL = {"survival": {"horizon": 10}, "table": TABLE | OUTCOMES, "model": {"name": "linear"}}
MASKS = {"task": "segmentation", "classes": 2, "model": {"name": "unet", "input": [1, 8, 8]}}
MARKS = {"task": "multilabel", "classes": ["a", "b"], "table": TABLE, "model": {"name": "linear"}}


@pytest.mark.parametrize(
    "keys",
    [
        SURVIVAL,
        MASKS | {"segmentation": {"ignore": 9}},
        MARKS,
        MARKS | {"table": TABLE | {"label": "label"}},
    ],
)
def test_a_task_is_the_same_after_the_wire_and_after_the_model_file(keys, tmp_path):
    job = load_job({"rounds": 1, **keys})
    (tmp_path / "model").write_bytes(serialise_model(job, *initial_weights(job)))
    stored = read_model(tmp_path / "model")
    assert job_from_json(job.to_json()) == job
    assert (stored.task_spec, stored.framing) == (job.task_spec, job.framing)
    assert job.evaluation.attack is None


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (SURVIVAL | {"classes": 3}, "remove classes"),
        (SURVIVAL | {"survival": {"horizon": 0}}, "survival.horizon: should be greater than 0"),
        (SURVIVAL | {"survival": None, "task": "survival"}, "described by survival, and the job has none"),
        (SURVIVAL | {"table": TABLE}, "table.time and table.event name the columns"),
        (SURVIVAL | {"table": TABLE | {"time": "days"}}, "give both time and event"),
        (SURVIVAL | {"table": TABLE | OUTCOMES | {"label": "y"}}, "take the place of label"),
        (SURVIVAL | {"table": TABLE | OUTCOMES | {"time": "Age"}}, "names that differ"),
        (SURVIVAL | {"training": {"class_weights": "balanced"}}, "a survival job has none"),
        (MARKS | {"task": None, "table": TABLE | OUTCOMES}, "name the columns of task: survival"),
        (MARKS | {"task": None, "table": TABLE | {"label": None}}, "needs table.label"),
        (MARKS | {"classes": ["age", "b"]}, "not an input too"),
        (MARKS | {"task": "multi-label"}, "Did you mean multilabel?"),
        (MARKS | {"task_options": {"a": 1}}, "are for an installed task"),
        (MARKS | {"segmentation": {}}, "applies only to task: segmentation"),
        (MASKS | {"images": {"crop": 8}}, "no label is cropped away"),
        (MASKS | {"images": {"resize": 16}}, "no label is cropped away"),
        (MASKS | {"classes": 255, "model": {"name": "unet", "input": [1, 4096, 4096]}}, "over the limit"),
        (MASKS | {"classes": 256}, "at most 255 classes"),
        (MASKS | {"table": TABLE, "model": {"name": "linear"}}, "is for images"),
        (MASKS | {"model": {"name": "cnn-small", "input": [1, 8, 8]}}, "Use unet"),
        (MASKS | {"model": {"name": "unet", "input": [1, 8, 8], "hidden": 12}}, "multiple of 8"),
        (MASKS | {"task": None}, "task: segmentation"),
    ],
)
def test_keys_that_make_no_sense_for_the_task_are_refused_with_the_reason(keys, reason):
    def check():
        require_feasible(job := load_job({"rounds": 1, **keys}))
        initial_weights(job)

    with pytest.raises(InputError, match=re.escape(reason)):
        check()


@pytest.mark.parametrize(
    ("time", "event", "survived", "ends_in"),
    [(0, 1, 0, 0), (2, 1, 0, 0), (2.1, 1, 1, 1), (6, 1, 2, 2), (7, 1, 3, None), (0.9, 0, 0, None), (3, 0, 2, None)],
)
def test_survivals_loss_is_the_likelihood_of_the_intervals_that_were_seen(time, event, survived, ends_in):
    task = task_of(load_job({"rounds": 1, **SURVIVAL, "survival": {"horizon": 6, "intervals": 3}}))
    hazards = torch.tensor([[0.1, 0.3, 0.6]])
    likelihood = (1 - hazards[0, :survived]).prod() * (1 if ends_in is None else hazards[0, ends_in])
    loss = task.losses(hazards.logit(), torch.tensor([[time, event]], dtype=torch.float64))
    assert float(loss) == pytest.approx(-float(likelihood.log()), abs=1e-6)


def test_an_ignored_pixel_and_an_unassessed_class_get_no_gradient():
    masks, marks = (task_of(load_job({"rounds": 1, **keys})) for keys in (MASKS, MARKS))
    mask = torch.from_numpy(np.random.default_rng(0).integers(-1, 2, (1, 8, 8)).astype(np.int16))
    for task, shape, targets in [(masks, (1, 2, 8, 8), mask), (marks, (1, 2), torch.tensor([[1, -1]]))]:
        for losses in (task.losses, task.attack_goal().losses):
            outputs = torch.rand(shape, generator=torch.Generator().manual_seed(0), requires_grad=True)
            (gradient,) = torch.autograd.grad(losses(outputs, targets).sum(), outputs)
            moves = gradient.any(dim=1) if task is masks else gradient != 0
            assert torch.equal(moves, targets != -1)


@pytest.mark.parametrize(
    ("keys", "outputs", "targets"),
    [
        (MARKS, [[200.0, -200.0]], [[1, 0]]),
        (SURVIVAL, [[-200.0] * 4], [[99.0, 0.0]]),
        (MASKS, np.array([200.0, -200.0]).reshape(1, 2, 1, 1), [[[0]]]),
    ],
)
def test_an_attack_on_a_model_that_is_sure_still_has_a_gradient(keys, outputs, targets):
    outputs = torch.tensor(outputs, dtype=torch.float32, requires_grad=True)
    loss = task_of(load_job({"rounds": 1, **keys})).attack_goal().losses(outputs, torch.tensor(targets))
    assert torch.autograd.grad(loss.sum(), outputs)[0].abs().sum() > 0.1


@pytest.mark.parametrize("shape", [(3, 9, 17), (1, 1, 1), (1, 5, 8, 3)])
def test_a_unet_gives_a_logit_for_each_pixel_of_any_size(shape):
    model = factory.build(Model(name="unet", input=shape), 4)
    assert model(torch.rand(2, *shape)).shape == (2, 4, *shape[1:])


@pytest.mark.parametrize("sides", [(16, 24), (8, 16, 8)])
def test_augmentation_moves_a_mask_with_its_image_and_ignores_what_it_fills_in(sides):
    rng = np.random.default_rng(0)
    masks = torch.from_numpy(rng.integers(3, size=(20, *sides)).astype(np.int16))
    images = (masks[:, None] + 1).float()
    moves = Moves.drawn(images, ("crop", "flip"), rng.random)
    moved = task_of(load_job({"rounds": 1, **MASKS})).moved(masks, moves)
    assert torch.equal(moves(images)[:, 0], moved + 1)
    assert (moved == -1).any()
    assert sum(map(torch.equal, moved, masks)) < 5
