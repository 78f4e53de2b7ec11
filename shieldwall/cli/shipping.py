"""`shieldwall predict` and `export`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fl_core.base.errors import InputError, printable
from shieldwall.cli.options import Json, ModelFile
from shieldwall.cli.output import percent, print_json, print_table, remark


class Format(str, Enum):
    ONNX = "onnx"


def predict(
    model: ModelFile,
    files: Annotated[list[str], Argument(metavar="FILE...", help="Photos, folders of them, or CSVs of records.")],
    as_json: Json = False,
) -> None:
    """Label photos, or the rows of a table. They are prepared as in training."""
    from shieldwall.trained import predicting

    predictions, skipped = predicting.predict(model, files)
    if as_json:
        print_json([prediction._asdict() for prediction in predictions])
    elif predictions:
        rows = ((printable(file), label, percent(confidence)) for file, label, confidence in predictions)
        print_table(rows, ["File", "Label", "Confidence"])
    if skipped:
        raise InputError("\n".join(printable(f"{file} was skipped: {reason}.") for file, reason in skipped))


def export(
    model: ModelFile,
    out: Annotated[Path, Option(help="Where to write it.")],
    kind: Annotated[Format, Option("--format", case_sensitive=False)] = Format.ONNX,
) -> None:
    """Write the model as ONNX, with its labels and preprocessing, once ONNX Runtime gives the same logits."""
    from shieldwall.trained.exporting import export_onnx

    description, difference = export_onnx(model, out)
    remark(f"Wrote {out} and {description}. ONNX Runtime's logits are within {difference:.1e} of torch's.")
