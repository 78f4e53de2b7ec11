"""The time and the memory that a large table takes, from its file to records that are ready to train on.

Run it as `python -m benchmarks.tables FOLDER [ROWS...]`. Each figure is of a new process, with its imports.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml
from pyarrow import csv, parquet

NUMBERS, CATEGORIES, ROWS_AT_ONCE = 25, 4, 100_000
VALUES = ["never", "former", "current"]
AT_A_SITE = """
import sys, pathlib
from fl_client.training.learner import TorchLearner
from fl_core.data.readers import open_data
from fl_core.job.files import load_job
TorchLearner(open_data(sys.argv[1]).train).prepared(load_job(pathlib.Path(sys.argv[2])))
"""


def some_rows(rng):
    """30 columns. One cell in fifty of the numbers is empty."""
    columns = {}
    for place in range(NUMBERS):
        values = (200 * rng.random(ROWS_AT_ONCE)).round(4)
        columns[f"x{place}"] = pa.array(values, mask=rng.random(ROWS_AT_ONCE) < 0.02)
    for place in range(CATEGORIES):
        columns[f"c{place}"] = pc.take(VALUES, rng.integers(len(VALUES), size=ROWS_AT_ONCE))
    return pa.table(columns | {"label": pc.take(["well", "ill"], rng.integers(2, size=ROWS_AT_ONCE))})


def write(folder, rows):
    rng = np.random.default_rng(0)
    schema = some_rows(rng).schema
    paths = [folder / "rows.csv", folder / "rows.parquet"]
    with csv.CSVWriter(paths[0], schema) as text, parquet.ParquetWriter(paths[1], schema) as columnar:
        for _ in range(rows // ROWS_AT_ONCE):
            text.write(table := some_rows(rng))
            columnar.write(table)
    return paths


def write_job(path):
    columns = [{"name": f"x{place}", "range": [0, 200]} for place in range(NUMBERS)]
    columns += [{"name": f"c{place}", "values": list(VALUES)} for place in range(CATEGORIES)]
    table = {"columns": columns, "missing": "keep"}
    path.write_text(yaml.safe_dump({"classes": ["well", "ill"], "table": table, "model": {"name": "mlp"}, "rounds": 1}))


def measure(*arguments):
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("It failed.")
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss * 1024 / 1e6:,.0f} MB"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    write_job(job := folder / "job.yaml")
    for rows in map(int, sys.argv[2:] or [1_000_000, 10_000_000]):
        for path in write(folder, rows):
            checked = measure("-m", "shieldwall", "data", "check", path, "--job", job)
            prepared = measure("-c", AT_A_SITE, path, job)
            size = f"{path.stat().st_size / 1e6:,.0f} MB of {path.suffix[1:]}"
            print(f"{rows:,} rows, {size}: data check {checked}; at a site {prepared}", flush=True)
