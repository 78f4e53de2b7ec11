"""How an image of any size, a text or a table's row becomes a model's input."""

from dataclasses import dataclass

from fl_core.job.sections.model import MAX_SIDE, MAX_VOLUME_SIDE, Images, Model
from fl_core.job.sections.table import Regression, Table
from fl_core.job.tasks import class_names


@dataclass(frozen=True)
class Framing:
    shape: tuple[int, ...]
    """The model's input."""
    resize: int | tuple[int, int] | None = None
    """The shorter side, or the height and width. With None, the image is scaled until it just covers the input."""
    resizes_arrays: bool = False
    """An array of another shape is more often the wrong data than a picture to scale, unless the job says so."""
    vocabulary: tuple[str, ...] | None = None
    table: Table | None = None
    numeric_labels: bool = False
    window: tuple[float, float] | None = None
    """The pixel values, in the file's own units, that become 0 and 1."""
    classes: tuple[str, ...] = ()
    """For a table, whose labels are matched to these as its other cells are to their values."""

    @classmethod
    def of(
        cls,
        images: Images,
        model: Model,
        vocabulary: tuple[str, ...] | None,
        table: Table | None,
        regression: Regression | None,
        classes: int | tuple[str, ...],
    ) -> "Framing":
        resizes_arrays = bool(images.resize or images.crop or model.library)
        return cls(
            model.input,
            images.resize,
            resizes_arrays,
            vocabulary,
            table,
            numeric_labels=regression is not None,
            window=images.window,
            classes=class_names(classes) if table else (),
        )

    @property
    def takes_images(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] in (1, 3) and max(self.shape) <= MAX_SIDE

    @property
    def takes_volumes(self) -> bool:
        return len(self.shape) == 4 and self.shape[0] == 1 and max(self.shape) <= MAX_VOLUME_SIDE

    def box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of what resizing and then cropping the centre keeps of an image."""
        _, rows, columns = self.shape
        if isinstance(self.resize, tuple):
            down, across = self.resize[0] / height, self.resize[1] / width
        elif self.resize:
            down = across = self.resize / min(width, height)
        else:
            down = across = max(rows / height, columns / width)
        left, top = max(0.0, (width - columns / across) / 2), max(0.0, (height - rows / down) / 2)
        return left, top, width - left, height - top
