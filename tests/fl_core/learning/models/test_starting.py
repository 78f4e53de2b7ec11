"""Starting weights that do not fit the model exactly are adapted, or named."""

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from fl_core.base.errors import InputError
from fl_core.learning.models import factory, flat
from fl_core.vectors.model_file import serialise_model
from testbed.own_models import CLASSES, WIDTH, shuffling
from testbed.toy import make_job


def plain(spec, classes):
    return nn.Sequential(nn.Linear(WIDTH, 5), nn.BatchNorm1d(5), nn.Linear(5, classes))


def wrapped(spec, classes):
    return nn.DataParallel(plain(spec, classes))


def tied(spec, classes):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, classes))
    model[1].weight = model[0].weight
    return model


def state_of(build=plain, classes=CLASSES):
    return {name: tensor.clone() for name, tensor in build(None, classes).state_dict().items()}


def without(state, absent):
    return {name: tensor for name, tensor in state.items() if name != absent}


def job_of(**model):
    return make_job(classes=CLASSES, model={"name": "own", "input": [WIDTH], **model}, evaluation={"attack": None})


@pytest.fixture
def start(tmp_path):
    """From a state dict to that of the model which starts from it."""

    def start(state, build=plain, **model):
        save_file(state, tmp_path / "start.safetensors")
        job = job_of(init=str(tmp_path / "start.safetensors"), **model)
        flat.load_weights(started := factory.of_job(job, build), factory.initial_weights(job, build)[1])
        return started.state_dict()

    return start


@pytest.mark.parametrize("build", [plain, wrapped])
@pytest.mark.parametrize(
    "spelling", ["{}.{}", "module.{}.{}", "_orig_mod.{}.{}", "_orig_mod.module.{}.{}", "{}._orig_mod.{}"]
)
def test_a_wrappers_prefix_is_ignored_on_either_side(start, spelling, build):
    state = state_of()
    found = start({spelling.format(*name.split(".")): tensor for name, tensor in state.items()}, build)
    torch.testing.assert_close(list(found.values()), list(state.values()))


def test_a_librarys_network_takes_a_wrapped_state_dict(start):
    library = {"name": "timm/test_resnet", "input": [3, 8, 8]}
    state = factory.of_job(job_of(**library)).backbone.state_dict()
    found = start({f"module.{name}": tensor for name, tensor in state.items()}, factory.build, **library)
    torch.testing.assert_close({name: found[f"backbone.{name}"] for name in state}, state)


MISFITS = {
    "'0.weight' of .* calls it 'net.0.weight'": lambda state: {f"net.{name}": own for name, own in state.items()},
    "'1.running_var' of .* lacks it": lambda state: without(state, "1.running_var"),
    r"'0.bias' of \[5\], and the file has it as \[6\]": lambda state: state | {"0.bias": torch.zeros(6)},
    r"'2.weight' of \[3, 5\], and the file has it as \[3, 6\]": lambda state: state | {"2.weight": torch.zeros(3, 6)},
    "has '3.bias' and 1 more, for which": lambda state: state | {"3.bias": torch.zeros(1), "3.weight": torch.zeros(1)},
    "'0.bias' holds a NaN": lambda state: state | {"0.bias": torch.full((5,), torch.inf)},
}


@pytest.mark.parametrize("words", MISFITS)
def test_a_tensor_that_does_not_fit_is_named(start, words):
    with pytest.raises(InputError, match=words):
        start(MISFITS[words](state_of()))


def test_a_model_that_is_all_head_does_not_take_an_unrelated_file(start):
    with pytest.raises(InputError, match="has 'other.weight', for which"):
        start({"other.weight": torch.zeros(2)}, factory.build, name="linear")


def test_a_head_for_other_classes_or_none_starts_afresh(start):
    state = state_of(classes=7)
    for given in (state, without(without(state, "2.weight"), "2.bias")):
        found = start(given)
        assert (torch.equal(found["0.weight"], state["0.weight"]), found["2.weight"].shape) == (True, (CLASSES, 5))


def test_statistics_that_group_norm_has_no_use_for_are_no_surplus(start):
    state = state_of() | {"1.weight": torch.rand(5)}
    assert torch.equal(start(state, batch_norm="group_norm")["1.weight"], state["1.weight"])


def test_a_tied_tensor_may_be_under_either_name_but_not_with_two_values(start):
    state = state_of(tied)
    for given in (state, without(state, "0.weight"), without(state, "1.weight")):
        torch.testing.assert_close(start(given, tied), state)
    with pytest.raises(InputError, match="ties '0.weight' to '1.weight'"):
        start(state | {"1.weight": torch.zeros(WIDTH, WIDTH)}, tied)


def test_an_integer_buffer_and_a_mask_come_from_the_file(start, tmp_path):
    state = state_of(shuffling)
    torch.testing.assert_close(start(state, shuffling), state)
    with pytest.raises(InputError, match="'order' of .* lacks it"):
        start(without(state, "order"), shuffling)
    with pytest.raises(InputError, match="'order' is of torch.int64, which cannot hold"):
        start(state | {"order": torch.rand(WIDTH)}, shuffling)
    with pytest.raises(InputError, match="'order' holds a whole number beyond"):
        start(state | {"order": torch.full((WIDTH,), 2**30)}, shuffling)

    earlier = shuffling()
    (path := tmp_path / "earlier").write_bytes(
        serialise_model(job_of(), flat.layout_of(earlier), flat.weights_of(earlier))
    )
    assert factory.initial_weights(job_of(init=str(path)), shuffling)[1].tolist() == flat.weights_of(earlier).tolist()
