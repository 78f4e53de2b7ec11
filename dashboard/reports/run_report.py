"""`report.html`: one run, in one file that needs no network."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dashboard import charts
from dashboard.templating import templates
from fl_core.base.documents import as_yaml
from fl_core.base.metrics import TRAINING_LOSS, wording_of
from fl_core.learning.backdoors.findings import Scan
from fl_core.privacy.statement import rounded_up
from fl_core.review.protections import Protection, attack_words
from fl_server.records.rounds import RoundRecord
from fl_server.records.scores import Measured


class Sample(NamedTuple):
    """One test image of a segmentation, as three PNG files."""

    image: bytes
    truth: bytes
    answer: bytes


def render_run_report(
    summary: Mapping[str, Any],
    rounds: Sequence[RoundRecord],
    protections: Sequence[Protection],
    samples: Sequence[Sample] = (),
) -> str:
    final = Measured.model_validate(summary)
    main = wording_of(final.main_metric)
    by_version = {record.version: record for record in rounds if record.version}
    trained = {version: record for version, record in by_version.items() if record.repair is None}
    before_repair = summary.get("before_repair")
    dense = 4 * summary["parameters"]
    traffic = {
        "Uploaded": [(version, record.upload_bytes) for version, record in trained.items()],
        "Downloaded": [(version, record.download_bytes) for version, record in trained.items()],
        "Dense float32, each way": [(version, dense * len(record.selected)) for version, record in trained.items()],
    }
    plots = {main.topic: charts.quality(by_version)}
    if loss := charts.training_loss(by_version):
        plots[wording_of(TRAINING_LOSS).topic] = loss
    plots["Bytes a round"] = charts.traffic(traffic)
    others = [name for name in final.metrics if name not in (final.main_metric, final.robust_metric)]
    attack = summary["attack"] and attack_words(summary["attack"])
    page = templates.get_template("run_report.html")
    return page.render(
        summary=summary,
        final=final,
        last_version=max(by_version, default=0),
        before_repair=before_repair and Measured(metrics=before_repair["metrics"]),
        scan=before_repair and Scan.model_validate(before_repair["scan"]),
        main=main,
        others={name: wording_of(name) for name in others},
        samples=[[base64.b64encode(picture).decode() for picture in sample] for sample in samples],
        attack=attack,
        up=rounded_up,
        rounds=rounds,
        best=by_version.get(summary["best_round"]),
        job_file=as_yaml(summary["job"]),
        protections=protections,
        charts=plots,
        script=charts.inline_scripts(),
    )
