import numpy as np
import pytest
import torch
from torch import nn

from fl_core.job import Model
from fl_core.learning import attacks, models
from fl_core.learning.dataset import Dataset
from fl_core.learning.evaluation import accuracies
from tests.support import make_job


def uniform(count):
    return np.random.default_rng(0).random(count)


def test_on_a_linear_model_pgd_finds_the_worst_input_exactly():
    torch.manual_seed(0)
    model, inputs = nn.Linear(20, 2), torch.rand(8, 20)
    crafted = attacks.pgd(model, inputs, torch.zeros(8, dtype=torch.long), attacks.evaluation_attack(0.1, 10), uniform)
    torch.testing.assert_close(crafted, (inputs + 0.1 * (model.weight[1] - model.weight[0]).sign()).clamp(0, 1))
    assert model.weight.grad is None


@pytest.mark.parametrize("name", ["mlp", "cnn-small", "cnn"])
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 9, 14), (1, 7, 5)])
def test_attacked_inputs_stay_inside_the_ball_and_the_pixel_range(name, shape):
    torch.manual_seed(0)
    model, inputs = models.build(Model(name=name, input=shape), 3), torch.rand(4, *shape).round()
    crafted = attacks.pgd(model, inputs, torch.arange(4) % 3, attacks.Attack(0.1, 3, 0.2), uniform)
    assert (crafted - inputs).abs().max() == pytest.approx(0.1)
    assert 0 <= crafted.min() <= crafted.max() <= 1


def test_robust_accuracy_counts_the_records_beyond_the_radius():
    model = nn.Linear(1, 2)
    model.weight.data, model.bias.data = torch.tensor([[-1.0], [1.0]]), torch.tensor([0.5, -0.5])
    data = Dataset.from_arrays([[0.1], [0.45], [0.55], [0.9], [0.8]], [0, 0, 1, 1, 0], source="")
    assert accuracies(model, data, make_job(model={"name": "mlp", "input": [1]})) == (0.8, 0.4)
