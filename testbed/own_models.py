"""Models as users write them, and a small job on which to try them."""

import numpy as np
import torch
from torch import nn

import shieldwall
from testbed.toy import job_document

WIDTH, CLASSES = 8, 3
RECORD = {"privacy": {"unit": "record", "noise_multiplier": 0.5}}
ATTACKED = {"evaluation": {"attack": {"radius": 0.05, "steps": 1}}}


def records(count, seed):
    """Each class lights an input of its own."""
    labels = np.arange(count) % CLASSES
    noise = np.random.default_rng(seed).random((count, WIDTH))
    return (0.2 * noise + 0.7 * np.eye(WIDTH)[labels]).astype(np.float32), labels


# With batches of 8, the last has one record.
TRAIN, TEST = records(33, 0), records(30, 1)


def document(**sections):
    usual = {
        "classes": CLASSES,
        "model": {"name": "mlp", "input": [WIDTH], "hidden": WIDTH},
        "rounds": 2,
        "secure_aggregation": None,
        "training": {"learning_rate": 0.5, "batch_size": 8, "epochs": 3},
        "evaluation": {"attack": None},
    }
    return job_document(**usual | sections)


def simulate(model, out=None, **sections):
    return shieldwall.simulate(document(**sections), data=[TRAIN], test_data=TEST, model=model, out=out, workers=1)


@torch.no_grad()
def accuracy(model):
    """One record at a time, as `predict` gives them."""
    return np.mean([model(torch.from_numpy(x)[None]).argmax(dim=1).item() == y for x, y in zip(*TEST, strict=True)])


class Net(nn.Module):
    """`before` is given the model and its inputs, and `after` the model and its logits."""

    def __init__(self, before=lambda _, x: x, after=lambda _, logits: logits, persistent=True, **buffers):
        super().__init__()
        self.before, self.after = before, after
        self.head = nn.Linear(WIDTH, CLASSES)
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=persistent)

    def forward(self, inputs):
        return self.after(self, self.head(self.before(self, inputs)))


def shuffling(input_shape=(WIDTH,), classes=CLASSES):
    """It draws an order for its inputs, and masks them with -inf as attention does."""
    return Net(
        lambda net, x: (x + net.mask).clamp(min=0)[:, net.order],
        order=torch.randperm(WIDTH),
        mask=torch.tensor([0.0] * (WIDTH - 1) + [-torch.inf]),
    )


def reversing(input_shape=(WIDTH,), classes=CLASSES):
    """Its order is a constant."""
    return Net(lambda net, x: x[:, net.order], order=torch.arange(WIDTH).flip(0))


def tossing(input_shape=(WIDTH,), classes=CLASSES):
    """It draws one flag, which two builds may well agree on."""
    return Net(lambda net, x: x * (2.0 * net.flag - 1), flag=torch.rand(()) < 0.8)


def with_a_drawn_attribute(input_shape=(WIDTH,), classes=CLASSES):
    model = Net(lambda net, x: x[:, net.order])
    model.order = torch.randperm(WIDTH)
    return model


def install(folder):
    """As `drawn`, and the others under their own names, for a process that has the folder on its path."""
    (info := folder / "own_models-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: own-models\nVersion: 1\n")
    models = {"shuffling": shuffling, "reversing": reversing, "tossing": tossing, "drawn": with_a_drawn_attribute}
    lines = "".join(f"{name} = {__name__}:{make.__name__}\n" for name, make in models.items())
    (info / "entry_points.txt").write_text(f"[shieldwall.models]\n{lines}")
