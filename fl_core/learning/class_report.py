"""The usual measures of a classifier. Macro averages are over the classes that the data holds."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy.special import softmax
from sklearn import metrics

from fl_core.base.arrays import Floats, Integers
from fl_core.base.errors import InputError


class ClassReport(BaseModel):
    samples: int
    accuracy: float
    macro_recall: float
    macro_f1: float
    auc: float | None
    """Each class against the rest, averaged. None with only one class."""
    per_class_recall: dict[str, float | None]
    confusion_matrix: list[list[int]]
    """A row for each true class, and a column for each answer."""


def measure(logits: Floats, labels: Integers, class_names: Sequence[str]) -> ClassReport:
    if not np.isfinite(logits).all():
        raise InputError("The model gives outputs that are not finite, so it has no accuracy. Its training diverged.")
    answers, present, every = logits.argmax(axis=1), np.unique(labels), np.arange(len(class_names))
    _, recalls, f1s, _ = metrics.precision_recall_fscore_support(labels, answers, labels=every, zero_division=0)
    chances = softmax(logits.astype(np.float64), axis=1)
    aucs = [metrics.roc_auc_score(labels == label, chances[:, label]) for label in present if len(present) > 1]
    return ClassReport(
        samples=len(labels),
        accuracy=metrics.accuracy_score(labels, answers),
        macro_recall=recalls[present].mean(),
        macro_f1=f1s[present].mean(),
        auc=float(np.mean(aucs)) if aucs else None,
        per_class_recall={name: recalls[label] if label in present else None for label, name in enumerate(class_names)},
        confusion_matrix=metrics.confusion_matrix(labels, answers, labels=every).tolist(),
    )
