"""Whether records of one kind and shape can become a model's input. It reads no record, so a site may tell."""

import math

from typing_extensions import assert_never

from fl_core.data.card import Part
from fl_core.job.framing import Framing
from fl_core.job.sections.model import MAX_SIDE, MAX_VOLUME_SIDE

ADD_WINDOW = "Set images.window: [lowest, highest], such as [-160, 240] for soft tissue in a CT."


def misfit(part: Part, framing: Framing) -> str | None:
    """Why they cannot, in whole sentences."""
    is_text = part.kind == "text"
    if is_text != (framing.vocabulary is not None):
        fix = "Use model.name: lstm, or give the job a vocabulary" if is_text else "Give it text"
        return f"Only one of the data and the job is text. {fix}."
    match part.kind:
        case "text":
            return None
        case "table":
            return None if framing.table else "The data is a table, so the job needs a `table` section."
        case "photos" | "scans":
            return _misfit_of_files(part, framing)
        case "arrays":
            return _misfit_of_arrays(part.shape, framing)
        case _:
            assert_never(part.kind)


def fits_as_it_is(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    either_is_flat = 1 in (len(shape), len(wanted))
    return shape in (wanted, (1, *wanted)) or (either_is_flat and math.prod(shape) == math.prod(wanted))


def _misfit_of_files(part: Part, framing: Framing) -> str | None:
    if framing.table:
        return "The data is image files, and the job is for a table."
    if not (framing.takes_images or (framing.takes_volumes and part.slices)):
        or_volumes = f", or [1, depth, height, width], up to {MAX_VOLUME_SIDE}" if part.slices else ""
        return (
            f"The data is image files, so model.input must be [1 or 3, height, width], up to {MAX_SIDE} a side"
            f"{or_volumes}."
        )
    if part.needs_window and framing.window is None:
        return f"The scans have units of their own, so the job must give their scale. {ADD_WINDOW}"
    return None


def _misfit_of_arrays(shape: tuple[int, ...], framing: Framing) -> str | None:
    could_resize = framing.takes_images and Framing(shape).takes_images
    if fits_as_it_is(shape, framing.shape) or (could_resize and framing.resizes_arrays):
        return None
    fix = " To scale them, set images.resize." if could_resize else ""
    return f"The data's records are {list(shape)}, and the job's model.input is {list(framing.shape)}.{fix}"
