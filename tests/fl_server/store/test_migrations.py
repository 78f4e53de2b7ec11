import json
import sqlite3

import pytest
import sqlalchemy
from alembic import command
from alembic.config import Config

from fl_core.base.metrics import Metric
from fl_server.records.scores import Score
from fl_server.store.database import FILE_NAME, open_database
from fl_server.store.history import History
from fl_server.store.models import ModelStore


def first_tables(folder):
    config = Config()
    config.set_main_option("script_location", "fl_server.store:migrations")
    with sqlalchemy.create_engine(f"sqlite:///{folder / FILE_NAME}").begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "1")
    return sqlite3.connect(folder / FILE_NAME)


def test_the_three_fixed_columns_become_metrics_by_name(tmp_path):
    with first_tables(tmp_path) as db:
        for job in ("images", "prices"):
            db.execute("INSERT INTO jobs VALUES (NULL, ?, '{}', 'completed', '', 1, '', 0, 0, 1, 1, '[]')", [job])
        db.executemany(
            "INSERT INTO checkpoints VALUES (?, ?, 'model', 'history', ?, ?, ?, ?)",
            [
                ("images", 0, None, None, None, False),
                ("images", 1, 0.0, None, None, True),
                ("images", 2, 0.8, 0.5, None, False),
                ("prices", 2, None, None, 7.5, False),
            ],
        )
        noised = json.dumps({"version": 2, "noise_error": 0.03})
        db.execute("INSERT INTO evaluations VALUES ('images', 1, 'committed', ?)", [noised])
    db.close()
    database = open_database(tmp_path)
    models = ModelStore(database, tmp_path)
    assert models.scores("images") == [
        Score(1, (Metric("accuracy", 0.0, "higher"),)),
        Score(
            2,
            (
                Metric("accuracy", 0.8, "higher", pytest.approx((0.7412, 0.8588))),
                Metric("robust_accuracy", 0.5, "higher", (0, 1)),
            ),
        ),
    ]
    assert models.latest_score("prices") == Score(2, (Metric("mse", 7.5, "lower"),))
    assert models.unscored("images") == [0]
    kept = History(database).checkpoints("images", offset=0, limit=9)
    assert [(one.sha256, one.pruned, one.clean_accuracy) for one in kept] == [
        ("model", False, None),
        ("model", True, 0.0),
        ("model", False, 0.8),
    ]
