"""The models that a job can name: built in, from a library, or installed at the site. Never code from the network."""

import functools
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

import torch
from torch import Tensor, nn

from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError, refuse_unknown
from fl_core.job.schema import Job
from fl_core.job.sections.learners import Additions
from fl_core.job.sections.model import Lora, Model
from fl_core.job.tasks import class_names
from fl_core.learning.devices import suitable_threads
from fl_core.learning.few_samples import additions
from fl_core.learning.models import (
    backbones,
    batch_norm,
    buffers,
    constants,
    flat,
    hub,
    layer_names,
    lora,
    own,
    own_check,
    portability,
    scored,
    starting,
    unit_features,
)
from fl_core.learning.models.architectures import BUILT_IN
from fl_core.learning.models.fingerprint import has_fingerprint
from fl_core.learning.models.limits import require_within_limit
from fl_core.learning.models.stored import fitted_to
from fl_core.learning.models.text import TextClassifier
from fl_core.learning.models.trials import trial_outputs
from fl_core.learning.optimizers import optimizer_of
from fl_core.learning.tasks.outputs import logits_in
from fl_core.learning.tasks.table import task_for, task_of
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.vectors import batch_statistics
from fl_core.vectors.model_file import ModelFile, read_model
from fl_core.vectors.weights import Layout

Builder = Callable[[Model, int], nn.Module]


def build(spec: Model, classes: int) -> nn.Module:
    """The architecture as its author made it. `of_job` gives the one that a job trains."""
    if spec.name in BUILT_IN:
        _require_fitting(spec, classes)
        return BUILT_IN[spec.name](spec, classes)
    model = (backbones.library_of(spec).build if spec.library else _installed)(spec, classes)
    if spec.hidden or spec.layers or spec.activation:
        raise InputError("model: hidden, layers and activation apply to built-in models only. Remove them.")
    return require_within_limit(model)


@functools.lru_cache(maxsize=8)
def _require_fitting(spec: Model, classes: int) -> None:
    """Before any memory is taken. Once, as it is slower than building the model."""
    with torch.device("meta"):
        require_within_limit(BUILT_IN[spec.name](spec, classes))


def is_installed(spec: Model) -> bool:
    """Whether the name is that of a package's own model."""
    return spec.name not in BUILT_IN and spec.name in _entry_points()


def _entry_points() -> dict[str, EntryPoint]:
    return {point.name.lower(): point for point in entry_points(group="shieldwall.models")}


def _installed(spec: Model, classes: int) -> nn.Module:
    model = _from_entry_point(spec, classes)
    if buffers.not_floating(model):
        constants.mark(model, _constants_of(spec, classes))
    return model


@functools.lru_cache(maxsize=8)
def _constants_of(spec: Model, classes: int) -> frozenset[str]:
    return constants.found_in(lambda: _from_entry_point(spec, classes))


def _from_entry_point(spec: Model, classes: int) -> nn.Module:
    installed = _entry_points()
    if spec.name not in installed:
        choices = ", ".join([*BUILT_IN, *installed, "hf/ORG/NAME", "timm/NAME", "torchvision/NAME"])
        raise InputError(f"model.name: '{spec.name}' is not installed. Use one of {choices}.")
    try:
        model = installed[spec.name].load()(input_shape=spec.input, classes=classes)
    except Exception as error:  # a site's own code can fail in any way
        raise InputError(f"model: the installed '{spec.name}' cannot be built: {error!r:.200}") from None
    return own.readied(model, spec.input)


def is_own(spec: Model, builder: Builder) -> bool:
    """Whether its code is a user's, and neither ours nor a library's."""
    return builder is not build or not (spec.name in BUILT_IN or spec.library)


def _built(spec: Model, classes: int, builder: Builder) -> nn.Module:
    model = builder(spec, classes)
    return model if builder is build else own.readied(model, spec.input)


def of_job(job: Job, builder: Builder = build) -> nn.Module:
    task = task_of(job)
    model = _adapted(job.model, task.outputs, job.additions, builder)
    if task.picks_logits and not (builder is build and job.model.name in BUILT_IN):
        model.register_forward_hook(_only_logits)
    return model


def _only_logits(model: nn.Module, inputs: tuple[Tensor, ...], outputs: object) -> object:
    """With any axis that `squeeze` has dropped. As a hook, it leaves the names of the model's tensors as they are."""
    logits = logits_in(outputs)
    if not (inputs and isinstance(logits, Tensor)):
        return logits
    records = inputs[0].shape[0]
    if logits.dim() < 2:
        return logits.reshape(records, -1)
    return logits[None] if records == 1 and logits.shape[0] != 1 else logits


def _adapted(spec: Model, classes: int, added: Additions, builder: Builder) -> nn.Module:
    """With the job's `trainable`, `batch_norm` and `lora`. What the learners add is always trained."""
    model = _built(spec, classes, builder)
    if spec.batch_norm_mode == "group_norm":
        batch_norm.replace_with_group_norm(model)
    chosen = set().union(*(_parameters_called(word, model, spec, builder) for word in spec.trainable))
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(parameter.requires_grad and name in chosen)
    match mode := spec.batch_norm_mode:
        case "shared":
            batch_norm.share(model)
        case "frozen" | "group_norm":
            batch_norm.freeze(model)
        case _:
            refuse_unknown("model.batch_norm", mode)
    if spec.lora:
        lora.add(model, spec.lora, _lora_targets(spec, spec.lora, builder))
    if spec.normalise_features:
        unit_features.add(model, _head(spec, builder))
    additions.add(model, added, classes)
    if spec.library:
        batch_norm.keep_frozen_blocks_in_eval(model)
    return model


def _parameters_called(word: str, model: nn.Module, spec: Model, builder: Builder) -> set[str]:
    names = [name for name, _ in model.named_parameters()]
    if (word := layer_names.tidied(word)) == "all":
        return set(names)
    found = layer_names.matching(word, names)
    found |= _head(spec, builder) if word == "head" else set()
    if not found:
        layers = ", ".join(dict.fromkeys(layer_names.short(name).partition(".")[0] for name in names))
        fix = f" For those inside them, write '*.{word}'." * bool(layer_names.matching(f"*.{word}", names))
        raise InputError(f"model.trainable: {spec.name} has no layer '{word}'. It has {layers}.{fix}")
    return found


@functools.lru_cache(maxsize=8)
def _lora_targets(spec: Model, section: Lora, builder: Builder) -> tuple[str, ...]:
    with torch.random.fork_rng(devices=[]):
        return lora.targets_in(_built(spec, 2, builder), spec, section, _head(spec, builder))


def _head(spec: Model, builder: Builder) -> frozenset[str]:
    """The tensors whose shape depends on the number of classes."""
    return frozenset(_class_axes(spec, builder))


@functools.lru_cache(maxsize=8)
def _class_axes(spec: Model, builder: Builder) -> starting.ClassAxes:
    def shapes(classes: int) -> dict[str, torch.Size]:
        state = _built(spec, classes, builder).state_dict()
        return {name: value.shape for name, value in state.items() if isinstance(value, Tensor)}

    with torch.random.fork_rng(devices=[]):
        one, other = shapes(2), shapes(3)
    return {
        name: [axis for axis, length in enumerate(shape) if other.get(name, ())[axis : axis + 1] != (length,)]
        for name, shape in one.items()
        if other.get(name) != shape
    }


def build_checked(job: Job, builder: Builder = build) -> nn.Module:
    """Tries a step on made-up data, so that a model which cannot do the job is refused before round 1."""
    task = task_of(job)
    optimizer_of(job.training)
    model = of_job(job, builder)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError("model: it has no trainable parameters.")
    if is_own(job.model, builder):
        portability.require_portable(model)
    if job.trains:
        _require_sendable_statistics(job, model)
    with suitable_threads(flat.layout_of(model).size):
        task.require_fitting(trial_outputs(model, job.model.input, with_gradients=not task.picks_logits))
    if job.pirf or job.ngpa:
        additions.read(model, torch.zeros(2, *job.model.input), task.outputs)
    if is_own(job.model, builder):
        with suitable_threads(flat.layout_of(model).size):
            own_check.require_usable(job, lambda: of_job(job, builder))
    if job.trains and mechanism_of(job).clips_records:
        from fl_core.learning.models.dp_check import require_private_trainable  # Opacus takes a second to import

        with suitable_threads(flat.layout_of(model).size):
            trial = batch_norm.enter_training(of_job(job, builder))
            require_private_trainable(trial, job.model.input, task)
    if is_own(job.model, builder):
        require_records_apart(job, model)
    return model


def require_records_apart(job: Job, model: nn.Module) -> None:
    """Where the job's guarantee is for each record or person."""
    if mechanism_of(job).clips_records:
        from fl_core.learning.models import dp_check  # Opacus takes a second to import

        with suitable_threads(flat.layout_of(model).size):
            dp_check.require_records_apart(model, job)


def _require_sendable_statistics(job: Job, model: nn.Module) -> None:
    for name, layer in batch_norm.shared_layers(model).items():
        if job.privacy:
            raise InputError(
                f"model: DP cannot train it: the statistics of layer '{name}' ({type(layer).__name__}) would leave "
                "without noise. Set model.batch_norm to group_norm, for GroupNorm, or to frozen."
            )
        if job.bits < batch_statistics.FEWEST_BITS:
            raise InputError(
                f"model: BatchNorm's statistics need compression.bits of {batch_statistics.FEWEST_BITS} or more. "
                "Raise it, or set model.batch_norm to group_norm or frozen."
            )


def checked_layout(job: Job) -> Layout:
    """Checks all that can be checked without the pretrained weights or a coordinator."""
    if job.model.init == "pretrained":
        backbones.library_of(job.model)
    return initial_weights(job)[0] if job.model.init_file else flat.layout_of(build_checked(job))


def with_hub(job: Job, init_file: Path | None = None) -> Job:
    """The job as it is stored and offered: an `hf/` model has its configuration, whatever the job's author wrote.

    That comes from the model file that the job starts from, or else from the hub.
    """
    spec, init_file = job.model, init_file or job.model.init_file
    if spec.library != "hf":
        return job
    described = starting.hub_in(init_file, spec) if init_file else None
    return job.model_copy(update={"model": spec.model_copy(update={"hub": described or hub.described(spec)})})


def initial_weights(job: Job, builder: Builder = build, init_file: Path | None = None) -> tuple[Layout, Floats]:
    """`init_file` is where the coordinator keeps a model that the job names by its hash, or by an earlier job."""
    init_file = init_file or job.model.init_file
    layout, weights = _drawn_weights(job, builder, init_file, job.seed)
    if not job.trains:
        scored.require_unchanged(job, init_file, layout, weights, _drawn_weights(job, builder, init_file, ~job.seed)[1])
        if init_file and starting.read_source(init_file).classes is not None:
            require_as_scored(init_file, builder)
    return layout, weights


def _drawn_weights(job: Job, builder: Builder, init_file: Path | None, seed: int) -> tuple[Layout, Floats]:
    """Those that `model.init` does not give are drawn from the seed."""
    spec = job.model
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = build_checked(job, builder)
        if spec.init == "pretrained":
            tensors = backbones.library_of(spec).pretrained(spec, task_of(job).outputs)
            source = starting.Source(spec.name, tensors, classes=(), is_pretrained=True)
        elif init_file:
            source = starting.read_source(init_file)
            _require_same_meaning(job, init_file, source)
        elif spec.init:
            raise InputError(f"model.init: only a coordinator has {spec.init}. Download the model, and give its file.")
    if spec.zero_head:
        starting.zero_head(model, _head(spec, builder))
    if builder is build and spec.name in BUILT_IN and (logit := task_of(job).first_logit) is not None:
        for name in _head(spec, builder):
            if name.endswith(".bias"):
                nn.init.constant_(model.get_parameter(name), logit)
    if spec.library and builder is build and not (init_file and source.classes is not None):
        model.load_state_dict(backbones.library_of(spec).preprocessing(spec), strict=False)
    if spec.init:
        starting.start_from(source, model, _class_axes(spec, builder), class_names(job.classes))
        portability.require_representable(model)
    return flat.layout_of(model), flat.weights_of(model)


def _require_same_meaning(job: Job, path: Path, source: starting.Source) -> None:
    """Tensors of the right shapes would load, and mean something else."""
    if source.classes is not None:
        stored = read_model(path)
        if (before := stored.model.lora) and (now := job.model.lora) and before.scale != now.scale:
            raise InputError("model.init: that model's adapters have another rank or alpha. Give the job the same.")
        if stored.model.normalise_features and not job.model.normalise_features:
            raise InputError("model.init: that model's head reads normalised features. Add model.normalise_features.")
        theirs, ours = stored.framing, job.framing
        if (theirs.vocabulary, theirs.table and theirs.table.columns) != (
            ours.vocabulary,
            ours.table and ours.table.columns,
        ):
            raise InputError("model.init: that model has another vocabulary, or other columns. Give the job the same.")


class _InOwnUnits(nn.Module):
    def __init__(self, model: nn.Module, output_range: tuple[float, float]) -> None:
        super().__init__()
        self.model = model
        self.low, self.high = output_range
        if isinstance(model, TextClassifier):
            self.tokenise = model.tokenise

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.low + (self.high - self.low) * self.model(inputs)


def finished(model: nn.Module, weights: Floats, output_range: tuple[float, float] | None) -> nn.Module:
    """A task with an `output_range` is trained on [0, 1], and answers in its labels' own units."""
    flat.load_weights(model, weights)
    if output_range:
        model = _InOwnUnits(model, output_range)
    return model.eval()


def load(path: Path, builder: Builder = build) -> nn.Module:
    stored = read_model(path)
    task = task_for(stored.task_spec)
    model = _adapted(stored.model, _outputs_of(stored, builder), stored.additions, builder)
    weights = fitted_to(model, stored, path).weights
    # Only where it is needed, since a hook gets in the way of what users do with a model, such as scripting it.
    if task.picks_logits and is_own(stored.model, builder) and not _gives_plain_logits(model, stored.model.input):
        model.register_forward_hook(_only_logits)
    model = finished(model, weights, task.output_range)
    if stored.fingerprint and not has_fingerprint(model, stored.model.input, stored.fingerprint):
        raise _not_the_scored_model(model, path)
    return model


def _not_the_scored_model(model: nn.Module, path: Path) -> InputError:
    fix = "Give `load_model` the same as `model`, or install it and name it in the job."
    if unsaved := own.unsaved_tensors(model):
        fix = f"The file lacks '{unsaved[0]}'. Give it the same values, or make it a buffer and train again."
    return InputError(
        f"{path} was trained in a module that was given to `simulate`, and this one answers differently. {fix}"
    )


def require_as_scored(path: Path, builder: Builder = build) -> None:
    """For those who build the file's model from a job, and so do not `load` it."""
    if read_model(path).fingerprint:
        with torch.random.fork_rng(devices=[]):
            load(path, builder)


def _gives_plain_logits(model: nn.Module, shape: tuple[int, ...]) -> bool:
    outputs = trial_outputs(model, shape)
    if not isinstance(outputs, Tensor) or outputs.dim() < 2:
        return False
    with suppress(InputError):  # no hook mends a model that fails on one record
        return trial_outputs(model, shape, count=1).dim() == outputs.dim()
    return True


def _outputs_of(stored: ModelFile, builder: Builder) -> int:
    """An installed task may have sized the head, and may not be here to ask. The model's size then tells."""
    classes = len(class_names(stored.classes))
    if stored.task_spec.is_built_in:
        return classes
    names = dict(stored.layout.tensors).keys()

    def size_with(outputs: int) -> int:
        model = _adapted(stored.model, outputs, stored.additions, builder)
        unstored = buffers.not_floating(model).keys() - names
        return sum(tensor.numel() for name, tensor in flat.tensors_of(model).items() if name not in unstored)

    size = size_with(classes)
    growth = size_with(classes + 1) - size
    return max(1, classes + (stored.layout.size - size) // growth) if growth else classes
