"""`shieldwall predict` and `export`."""

import os
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option
from typing_extensions import assert_never

from fl_core.base.errors import InputError, printable
from fl_core.base.plurals import counted
from shieldwall.cli.options import Json, ModelFile
from shieldwall.cli.output import percent, print_json, print_table, remark

if TYPE_CHECKING:
    from shieldwall.trained.predicting import Prediction

_MOST_NAMED = 20
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".gz")


class Format(str, Enum):
    ONNX = "onnx"
    TRANSFORMERS = "transformers"


def predict(
    model: ModelFile,
    files: Annotated[
        list[str], Argument(metavar="FILE...", help="Images, folders of them, tables, or descriptions of any of those.")
    ],
    out: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Write the answers there. For a segmentation, also a folder for its masks."),
    ] = None,
    id_column: Annotated[
        str | None, Option("--id", metavar="COLUMN", help="Name each row of a table by its cell in this column.")
    ] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Also give each class's probability.")] = False,
    as_json: Json = False,
) -> None:
    """Label images, texts or a table's rows, or draw a segmentation's masks. Inputs are prepared as in training."""
    from dashboard.spreadsheets import csv_file
    from fl_core.base.files import write_atomically
    from fl_core.data.description import described
    from fl_core.data.listing import skipped_words
    from fl_core.learning.tasks.table import task_for
    from fl_core.vectors.model_file import PERSONALISED_NOTICE, read_model
    from shieldwall.trained import predicting

    read = [str(model), *files, *(path for file in files for path in described(file).all_paths)]
    if out and out.resolve() in {Path(os.path.expanduser(path)).resolve() for path in read}:
        raise InputError("--out would overwrite the model or the data. Choose another name.")
    if out and out.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"--out writes a CSV, so do not end its name with {out.suffix}.")
    stored = read_model(model)
    if stored.personalised:
        remark(PERSONALISED_NOTICE)
    draws_masks = task_for(stored.task_spec).draws_masks
    table, masks = _places_for_masks(out) if out and draws_masks else (out, None)
    predictions, skipped = predicting.predict(
        model, files, id_column=id_column, probabilities=probabilities, masks=masks
    )
    if table and predictions:
        table.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(table, csv_file(predicting.as_rows(predictions, id_column or "id")))
        remark(f"Wrote {counted(len(predictions), 'answer')} to {table}.")
    if draws_masks and predictions:
        remark(
            f"Wrote {counted(len(predictions), 'mask')} in {masks}." if masks else "For the masks, give --out FOLDER."
        )
    if as_json:
        unasked = ["id"] * (not id_column) + ["probabilities"] * (not probabilities) + ["mask"] * (not masks)
        print_json([{key: value for key, value in own._asdict().items() if key not in unasked} for own in predictions])
    elif predictions and not out:
        _print_predictions(predictions, id_column or "File")
    if len(skipped) > _MOST_NAMED:
        raise InputError("\n".join(skipped_words(skipped)))
    if skipped:
        lines = (f"{own.file} was skipped: {own.reason}. {own.cause.fix}" for own in skipped)
        raise InputError("\n".join(printable(line, 1000) for line in lines))


def _places_for_masks(out: Path) -> tuple[Path | None, Path]:
    """The table, if one is asked for, and the folder."""
    if out.suffix.lower() == ".csv":
        return out, out.with_name(f"{out.stem}-masks")
    if out.suffix.lower() == ".png":
        raise InputError("--out names a folder, which gets a PNG for each image. Leave out .png.")
    return None, out


def _print_predictions(predictions: "list[Prediction]", id_title: str) -> None:
    from shieldwall.trained.predicting import as_cell

    has_confidence = predictions[0].confidence is not None
    rows = (
        (
            printable(own.id),
            printable(str(as_cell(own.label))) or "(none)",
            *map(percent, [own.confidence] * has_confidence + list((own.probabilities or {}).values())),
        )
        for own in predictions
    )
    print_table(
        rows, [printable(id_title), "Label", *["Confidence"] * has_confidence, *(predictions[0].probabilities or ())]
    )


def export(
    model: ModelFile,
    out: Annotated[Path, Option(help="Where to write it.")],
    kind: Annotated[
        Format, Option("--format", case_sensitive=False, help="`transformers` writes a folder, for an hf/ model.")
    ] = Format.ONNX,
) -> None:
    """Write the model for another runtime, with its labels and preprocessing, once that gives the same outputs."""
    from fl_core.vectors.model_file import PERSONALISED_NOTICE, read_model

    match kind:
        case Format.ONNX:
            from shieldwall.trained.exporting import export_onnx

            beside, difference = export_onnx(model, out)
            written = " and ".join(map(str, [out, *beside]))
            remark(f"Wrote {written}. ONNX Runtime's logits are within {difference:.1e} of torch's.")
        case Format.TRANSFORMERS:
            from shieldwall.trained.transformers_folder import export_folder

            difference = export_folder(model, out)
            remark(f"Wrote the folder {out}. Loaded by transformers, its logits are within {difference:.1e} of ours.")
        case _:
            assert_never(kind)
    if read_model(model).personalised:
        remark(PERSONALISED_NOTICE)
