"""Two models side by side, for people: the reports of `personalise`, `compare` and `simulate --baselines`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from fl_core.base.errors import printable
from fl_core.base.metrics import wording_of
from shieldwall.cli.output import print_table

Report = Mapping[str, Any]

_VERDICTS = {"better": "better", "worse": "worse", "cannot_tell": "cannot tell"}
_TUNING = {
    "better": "Tuning helped: the tuned model's {metric} is better, by more than chance would explain.",
    "worse": "Tuning did not help: it made the {metric} worse. Keep the model that you had.",
    "cannot_tell": "Tuning did not help, as far as these records can tell: {why}. Keep the model that you had.",
}
_JOINING = {
    "better": "The joint model is better than this site's alone, by its {metric}.",
    "worse": "The joint model is worse than this site's alone, by its {metric}.",
    "cannot_tell": "Cannot tell whether the joint model is better than this site's alone: {why}.",
}
_INTERVALS = (
    "In brackets are 95% intervals. A figure has none if the records are too few, or too much alike, to give one."
)


def print_personalised(report: Report) -> None:
    _print_pair(report, {"Before": report["before"], "After": report["after"]}, "After less before", "After is")
    _print_verdict(report, _TUNING)
    _print_doubt(report, "That flatters the figures before tuning, so tuning may help more than it seems to.")
    print(f"\nWrote {report['out']}. {report['personalised']['notice']}")


def print_compared(report: Report) -> None:
    _print_pair(report, {"Alone": report["alone"], "Joint": report["joint"]}, "Joint less alone", "Joint is")
    _print_verdict(report, _JOINING)
    _print_doubt(report, "That flatters the joint model, so do not rely on a result in its favour.")
    if mark := report["personalised"]:
        print(f"\nThe joint model here is a personalised one. {mark['notice']}")


def _print_pair(report: Report, models: Mapping[str, Report], difference_title: str, verdict_title: str) -> None:
    held_out = report["held_out"]
    training = report["training"]
    steps = f"{training['steps']:,} steps at a learning rate of {training['learning_rate']:.3g}"
    rows = [
        ("Trained on", f"{_records(training)}, for {steps}"),
        ("Held out", f"{_records(held_out)}: {held_out['description']}"),
    ]
    print_table(rows)
    print()
    difference = report["difference"]
    figures = (
        [
            wording_of(name).title,
            *(_figure(own, name) for own in models.values()),
            _difference(difference, name),
            _VERDICTS[verdict],
        ]
        for name, verdict in difference["verdicts"].items()
    )
    print_table(figures, ["", *models, difference_title, verdict_title])
    print(_INTERVALS)


def _records(part: Report) -> str:
    records = f"{part['samples']:,} records"
    return f"{records} of {part['people']:,} people" if part["people"] else records


def _print_verdict(report: Report, sentences: Mapping[str, str]) -> None:
    """It goes by the main metric. Any other that went the opposite way is named."""
    main_metric = report["main_metric"]
    metric = _in_a_sentence(main_metric)
    why = f"the difference in {metric} is within its interval"
    if report["difference"]["intervals"].get(main_metric) is None:
        why = f"the held-out records are too few, or too much alike, to put an interval on the {metric}"
    print("\n" + sentences[report["verdict"]].format(metric=metric, why=why))
    worse = [name for name, verdict in report["difference"]["verdicts"].items() if verdict == "worse"]
    if worse and main_metric not in worse:
        print(f"It is worse in {', '.join(map(_in_a_sentence, worse))}.")


def _in_a_sentence(name: str) -> str:
    wording = wording_of(name)
    return wording.title.lower() if wording.short in ("Clean", "Robust") else wording.in_a_sentence


def _print_doubt(report: Report, consequence: str) -> None:
    if reason := report["held_out"]["reason"]:
        print(f"\nWarning: the model may have been trained on the held-out records. {consequence}\n{reason}")


def print_baselines(baselines: Report) -> None:
    name = baselines["main_metric"]
    title = wording_of(name).title
    sites = {_label(client, own): own for client, own in baselines["alone"].items()}
    print(f"\nIs the joint model better? On all {baselines['test_samples']:,} test records:")
    rivals = {"Pooled": baselines["pooled"]} | {f"{label} alone": own for label, own in sites.items()}
    joint = ["Joint", f"{baselines['pooled']['training']['samples']:,}", _figure(baselines["joint"], name), "", ""]
    rows = [[label, f"{own['training']['samples']:,}", *_against(own, name)] for label, own in rivals.items()]
    print_table([joint, *rows], ["Model", "Records", title, "Joint less it", "Joint is"])
    print(_tally([own["verdict"] for own in sites.values()]))
    if own_tests := {label: own["own_test"] for label, own in sites.items() if own["own_test"]}:
        print("\nOn each site's own test records:")
        rows = [
            [label, f"{own['samples']:,}", _figure(own["joint"], name), *_against(own, name)]
            for label, own in own_tests.items()
        ]
        print_table(rows, ["Site", "Test records", "Joint", "Alone", "Joint less alone", "Joint is"])
        print(_tally([own["verdict"] for own in own_tests.values()]))
    print(f"\n{_INTERVALS}")


def _label(client: str, site: Report) -> str:
    return f"{client} ({printable(site['site'])})" if site["site"] else client


def _against(rival: Report, name: str) -> list[str]:
    return [_figure(rival, name), _difference(rival["difference"], name), _VERDICTS[rival["verdict"]]]


def _tally(verdicts: list[str]) -> str:
    counts = Counter(verdicts)
    return (
        f"The joint model is better than training alone for {counts['better']} of {len(verdicts)} sites, "
        f"and worse for {counts['worse']}. For {counts['cannot_tell']}, these records cannot tell."
    )


def _figure(figures: Report, name: str) -> str:
    if name not in figures["metrics"]:
        return "-"
    return wording_of(name).figure(figures["metrics"][name], figures["intervals"][name])


def _difference(difference: Report, name: str) -> str:
    if name not in difference["metrics"]:
        return "-"

    def signed(value: float) -> str:
        return f"{100 * value:+.1f}" if wording_of(name).is_share else f"{value:+.4g}"

    shown = signed(difference["metrics"][name]) + " points" * wording_of(name).is_share
    if interval := difference["intervals"][name]:
        return f"{shown} ({signed(interval[0])} to {signed(interval[1])})"
    return shown
