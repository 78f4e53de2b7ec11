"""`shieldwall evaluate`."""

from enum import Enum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fl_core.base.errors import InputError
from fl_core.base.metrics import ACCURACY, AUC, ROBUST_ACCURACY, wording_of
from shieldwall.cli.options import Data, Json, ModelFile, Seed
from shieldwall.cli.output import figure_rows, percent, print_json, print_table

_MAX_CLASSES_SHOWN = 20


class AttackName(str, Enum):
    PGD = "pgd"
    FGSM = "fgsm"
    TRANSFER = "transfer"
    AUTO = "auto"


def evaluate(
    model: ModelFile,
    data: Data,
    attack: Annotated[
        AttackName,
        Option(
            case_sensitive=False,
            help="pgd takes many gradient steps, and fgsm one. transfer attacks a stand-in model. auto is AutoAttack.",
        ),
    ] = AttackName.PGD,
    radius: Annotated[
        float | None,
        Option(help="How far it may move pixels that run from 0 to 1. 0.1 by default for linf; 0 for no attack."),
    ] = None,
    norm: Annotated[str, Option(help="linf bounds each pixel's change, and l2 or l1 the whole.")] = "linf",
    steps: Annotated[int | None, Option(help="The steps of pgd or transfer. 20 by default.")] = None,
    restarts: Annotated[
        int, Option(min=1, max=1000, help="How many runs of pgd or transfer a record must withstand.")
    ] = 1,
    samples: Annotated[int, Option(help="How many records are attacked.")] = 1000,
    surrogate: Annotated[Path | None, Option(help="The stand-in for transfer, in place of training one.")] = None,
    backdoor: Annotated[bool, Option("--backdoor", help="Also measure the simulator's backdoor.")] = False,
    poison: Annotated[
        str | None, Option(metavar="KIND:COUNT...", help="Also measure the backdoor that `simulate` plants with this.")
    ] = None,
    probe: Annotated[
        bool, Option("--probe", help="Also try to read the data's `sensitive` attribute from the model.")
    ] = False,
    inversion: Annotated[bool, Option("--inversion", help="Also try to draw each class from the model.")] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Measure a model on the data's test part, clean and under attack."""
    from fl_core.base.documents import validate
    from fl_core.data.readers import open_data
    from fl_core.job.sections.attacks import EvaluationAttack

    if attack in (AttackName.FGSM, AttackName.AUTO) and (steps is not None or restarts > 1):
        raise InputError(f"--attack {attack.value} sets its own steps and restarts. Leave them out.")
    if surrogate and attack is not AttackName.TRANSFER:
        raise InputError("--surrogate goes with --attack transfer.")
    given = {"radius": radius, "norm": norm, "steps": steps, "samples": samples}
    given = {key: value for key, value in given.items() if value is not None}
    settings = None if radius == 0 else validate(EvaluationAttack, given, "The attack")
    sources = open_data(data)

    from shieldwall.simulation.poisonings import poisoning_of
    from shieldwall.trained import evaluating
    from shieldwall.trained.threats import Threat

    threat = Threat(attack.value, settings, restarts, surrogate, seed) if settings else None
    trigger = poisoning_of(poison or "backdoor:1").trigger if poison or backdoor else None
    if poison and trigger is None:
        raise InputError(f"--poison {poison} plants no backdoor, so there is nothing to measure. Leave it out.")
    report = evaluating.evaluate(model, sources, threat, backdoor=trigger, probe=probe, inversion=inversion, seed=seed)
    if as_json:
        print_json(report)
    else:
        _print_report(report)


def _print_metrics(report: dict[str, Any]) -> None:
    """Of a model that is no classifier."""
    rows = figure_rows(report)
    if "backdoor_success_rate" in report:
        rows.append(("Backdoor success", percent(report["backdoor_success_rate"])))
    print_table(rows + [("Warning", warning) for warning in report["warnings"]])
    by_class = report.get("by_class", {})
    if len(by_class) > 1:
        names = list(dict.fromkeys(name for figures in by_class.values() for name in figures))
        print()
        print_table(
            ([title, *(percent(figures.get(name)) for name in names)] for title, figures in by_class.items()),
            ["Class", *(wording_of(name).title for name in names)],
        )


def _print_report(report: dict[str, Any]) -> None:
    from fl_core.review.protections import attack_words

    columns = {title: report[title.lower()] for title in ("Clean", "Robust") if report[title.lower()]}
    if mark := report["personalised"]:
        print(mark["notice"])
    if report["part"] == "all":
        print("The data has one part, so all of it is scored. The model should not have been trained on it.")
    if not columns:
        _print_metrics(report)
        return
    for name in (name for name in report["metrics"] if name not in (ACCURACY, ROBUST_ACCURACY, AUC)):
        print(f"{wording_of(name).title}: {wording_of(name).number(report['metrics'][name])}")
    if report["attack"]:
        print(f"Robust: under {attack_words(report['attack'])}.", *report["warnings"], sep="\n", end="\n\n")
    measures = {"Accuracy": "accuracy", "Macro recall": "macro_recall", "Macro F1": "macro_f1", "AUC": "auc"}
    rows = [["Records", *(column["samples"] for column in columns.values())]]
    rows += [[label, *(percent(column[key]) for column in columns.values())] for label, key in measures.items()]
    names = list(report["clean"]["per_class_recall"])
    rows += [
        [f"Recall of {name}", *(percent(column["per_class_recall"][name]) for column in columns.values())]
        for name in names
    ]
    print_table(rows, ["", *columns])
    if "backdoor_success_rate" in report:
        print(
            f"\nThe backdoor's trigger turns {percent(report['backdoor_success_rate'])} of the other classes "
            f"into {report['backdoor_target']}."
        )
    if probe := report.get("probe"):
        print(
            f"\nA new probe reads the sensitive attribute with a balanced accuracy of {percent(probe['accuracy'])}, "
            f"where chance is {percent(probe['chance'])}. A stronger attack may do better."
        )
        if (earlier := probe["accuracy_before_task_code"]) is not None:
            print(f"That is from PIRF's task code. From the layer before it, the probe reaches {percent(earlier)}.")
    if inversion := report.get("inversion"):
        print(
            f"\nModel inversion draws the class in {percent(inversion['success_rate'])} of {inversion['attempts']} "
            f"attempts, where chance is {percent(inversion['chance'])}. A stronger attack may do better."
        )
    if len(names) > _MAX_CLASSES_SHOWN:
        print("\nThe confusion matrices are in --json.")
        return
    for title, column in columns.items():
        print(f"\n{title} confusion matrix, with a row for each true class")
        print_table(([name, *row] for name, row in zip(names, column["confusion_matrix"], strict=True)), ["", *names])
