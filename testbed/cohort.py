"""Made-up patients at a few sites, and a statistics job on them."""

import csv

import numpy as np

from fl_core.data.holdings import Holdings
from fl_core.data.readers import open_data
from fl_core.job.files import load_job
from fl_core.vectors.weights import NO_WEIGHTS
from fl_server.protocol.global_model import GlobalModel
from testbed import toy

COLUMNS = [
    {"name": "age", "range": [20, 90]},
    {"name": "dose", "range": [0, 5]},
    {"name": "ward", "values": ["a", "b", "c"]},
]


def statistics_job(**sections):
    table = {"label": "outcome", "columns": COLUMNS}
    job = {"kind": "statistics", "classes": ["well", "ill"], "table": table, "secure_aggregation": {"group_size": 4}}
    return load_job(job | sections)


def patients(count, rng):
    """By column. A dose has every digit of a float, some are over the job's range, and a tenth are missing."""
    dose = rng.gamma(2, 0.8, count)
    dose[rng.random(count) < 0.1] = np.nan
    return {
        "age": rng.normal(58, 11, count).round().clip(20, 90),
        "dose": dose,
        "ward": rng.choice(["a", "b", "c", "z", "?"], count, p=[0.5, 0.25, 0.15, 0.05, 0.05]),
        "outcome": rng.choice(["well", "ill"], count, p=[0.7, 0.3]),
    }


def write_table(path, columns):
    with path.open("w", newline="") as file:
        rows = zip(*(own.tolist() for own in columns.values()), strict=True)
        csv.writer(file).writerows([list(columns), *rows])
    return path


def learner_of(path):
    from fl_client.training.learner import TorchLearner

    return TorchLearner(Holdings(open_data(str(path)).train), clock=None)


def sites_with_patients(folder, sizes, seed=0):
    """A learner for each site, and all of their rows together."""
    rng = np.random.default_rng(seed)
    tables = {name: patients(size, rng) for name, size in zip(toy.names(len(sizes)), sizes, strict=True)}
    learners = {name: learner_of(write_table(folder / f"{name}.csv", own)) for name, own in tables.items()}
    return learners, {column: np.concatenate([own[column] for own in tables.values()]) for column in tables["c00"]}


def no_model():
    return GlobalModel.initial(NO_WEIGHTS, np.zeros(0, np.float32))


def describe(job, clients, tap=None):
    return toy.run(job, clients, tap, model=no_model())


def figures_of(summary):
    """Each figure's value and the ends of its interval, by its column, its statistic and what it is of."""
    _, *rows = summary.rows()
    return {(name, statistic, of): figure for _, name, statistic, of, *figure in rows}


def numpy_figures(pooled, ranges, categories):
    """By the same keys."""
    truth = {("", "records", ""): len(next(iter(pooled.values())))}
    for name, ends in ranges.items():
        known = pooled[name][~np.isnan(pooled[name])]
        clipped = known.clip(*ends)
        counts, edges = np.histogram(known, 10, ends)
        truth |= {(name, "bin", f"{edges[at]:g} to {edges[at + 1]:g}"): count for at, count in enumerate(counts)}
        truth |= {(name, "quantile", f"{share:g}"): np.quantile(clipped, share) for share in (0.25, 0.5, 0.75)}
        figures = {"count": len(known), "missing": np.isnan(pooled[name]).sum(), "unusable": 0}
        figures |= {"below": (known < ends[0]).sum(), "above": (known > ends[1]).sum()}
        figures |= {"mean": clipped.mean(), "variance": clipped.var()}
        truth |= {(name, statistic, ""): value for statistic, value in figures.items()}
    for name, values in categories.items():
        is_listed = np.isin(pooled[name], values)
        is_missing = np.isin(pooled[name].astype(str), ["?", "nan"])
        truth |= {(name, "value", str(value)): (pooled[name] == value).sum() for value in values}
        figures = {"count": is_listed, "missing": is_missing, "unusable": ~is_listed & ~is_missing}
        truth |= {(name, statistic, ""): flags.sum() for statistic, flags in figures.items()}
    return truth
