"""Each record's gradient against a plain loop's, on the architectures that are fine-tuned."""

import pytest
import torch
from torch import nn

from fl_core.base.randomness import SecureRandom
from fl_core.learning.dp.private_gradient import PrivateGradient
from fl_core.learning.dp.record_gradients import record_gradients
from fl_core.learning.models import factory
from fl_core.learning.models.trials import Damped, made_up_inputs, with_made_up_weights
from fl_core.learning.tasks.table import task_of
from fl_core.privacy.events import Gaussian
from fl_core.privacy.gaussian import DpSgd
from testbed.hub import IMAGE_MODELS, TEXT_MODELS, hub_job
from testbed.toy import RECORD_DP, make_job

pytestmark = pytest.mark.usefixtures("model_hub")

LORA = {"lora": {"rank": 2}}
RECORDS = 5
CLIP = 1e-4


def case(name, model):
    """With weights at random, since an adapter starts at zero, where half of its gradients are zero too."""
    if "/" in name:
        spec = {"name": name, "input": [3, 32, 32], "init": "pretrained", **model}
        job = make_job(classes=3, model=spec, privacy=RECORD_DP)
    else:
        job = hub_job(name, model, privacy=RECORD_DP)
    network = with_made_up_weights(factory.build_checked(job)).eval()
    inputs = made_up_inputs(network, RECORDS, job.model.input, seed=7)
    return job, Damped(network, inputs), inputs, torch.arange(RECORDS) % 3


def trainable(network):
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def looped(network, inputs, targets):
    """Records by parameters."""
    rows = []
    for record, target in zip(inputs, targets, strict=True):
        network.zero_grad()
        nn.functional.cross_entropy(network(record[None]), target[None]).backward()
        rows.append(torch.cat([parameter.grad.flatten() for parameter in trainable(network)]))
    assert all(row.norm() > CLIP for row in rows)
    return torch.stack(rows)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("bert", LORA),
        ("bert", {"trainable": ["*.word_embeddings", "*LayerNorm", "*.attention", "head"]}),
        ("vit", LORA),
        ("vit", {}),
        ("convnext", {}),
        ("timm/test_vit", {}),
        ("timm/test_convnext", {}),
        ("timm/test_convnext", LORA),
        ("timm/test_resnet", LORA),
    ],
    ids=str,
)
def test_one_pass_over_a_batch_gives_each_record_the_gradient_of_a_plain_loop(name, model):
    job, network, inputs, targets = case(name, model)
    expected = looped(network, inputs, targets)
    found = record_gradients(network, inputs, targets, task_of(job).objective)
    for wanted, only in zip(expected, torch.eye(RECORDS, dtype=torch.float64), strict=True):
        got = torch.cat([found[parameter].weighted_sum(only) for parameter in trainable(network)])
        assert (got - wanted).norm() < 1e-4 * wanted.norm()


@pytest.mark.parametrize("name", [*TEXT_MODELS, *IMAGE_MODELS])
def test_dp_sgd_on_every_layer_adds_up_the_clipped_gradients_of_a_plain_loop(name):
    job, network, inputs, targets = case(name, {})
    rows = looped(network, inputs, targets)
    expected = (rows * CLIP / rows.norm(dim=1, keepdim=True)).sum(dim=0)
    noiseless = DpSgd(Gaussian.model_construct(noise_multiplier=0), CLIP)
    objective = task_of(job).objective
    gradient = PrivateGradient(network, job.model.input, noiseless, objective, 0, largest_micro_batch=4)
    gradient.add(inputs, targets, torch.ones(RECORDS))
    gradient.release(1, noiseless.draw(gradient.size, SecureRandom(bytes(32))))
    got = torch.cat([parameter.grad.flatten() for parameter in trainable(network)])
    assert (got - expected).norm() < 1e-3 * expected.norm()
