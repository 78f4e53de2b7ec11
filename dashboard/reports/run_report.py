"""`report.html`: one run, in one file that needs no network."""

from collections.abc import Mapping, Sequence
from typing import Any

from dashboard import charts
from dashboard.templating import templates
from fl_core.base.metrics import wording_of
from fl_core.privacy.statement import rounded_up
from fl_core.review.protections import Protection, attack_words
from fl_server.records.rounds import RoundRecord
from fl_server.records.scores import Measured


def render_run_report(
    summary: Mapping[str, Any], rounds: Sequence[RoundRecord], protections: Sequence[Protection]
) -> str:
    final = Measured.model_validate(summary)
    main = wording_of(final.main_metric)
    quality = charts.quality({record.round: record for record in rounds})
    dense = 4 * summary["parameters"]
    traffic = {
        "Uploaded": [(record.round, record.upload_bytes) for record in rounds],
        "Downloaded": [(record.round, record.download_bytes) for record in rounds],
        "Dense float32, each way": [(record.round, dense * len(record.selected)) for record in rounds],
    }
    plots = {
        main.topic: quality,
        "Bytes a round": charts.traffic(traffic),
    }
    attack = summary["attack"] and attack_words(summary["attack"])
    page = templates.get_template("run_report.html")
    return page.render(
        summary=summary,
        final=final,
        main=main,
        attack=attack,
        up=rounded_up,
        rounds=rounds,
        protections=protections,
        charts=plots,
        script=charts.inline_scripts(),
    )
