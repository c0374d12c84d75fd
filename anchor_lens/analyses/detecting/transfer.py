"""Detectors fitted on one dataset and tested on another."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from anchor_lens.analyses.detecting.cases import Cases
from anchor_lens.analyses.detecting.detector import Detector
from anchor_lens.probes.folds import related_groups
from anchor_lens.results.tables import Results, labelled
from anchor_lens.stats.bootstrap import MIN_GROUP, Bootstrap

_METHODS = ("probe", "combined")


def transfer(tested: Cases, own: pd.DataFrame, others: Mapping[str, tuple[Detector, Cases]]) -> Results:
    """One dataset's column of the matrix. Its diagonal entry is the cross-fitted one, from its `own` table.

    A question is left out if it shares its text or its subject with one that the detector was fitted on.
    """
    answers, columns = tested.answers, ["method", "auc", "auc_low", "auc_high", "n"]
    parts = [own[own["method"].isin(_METHODS)][columns].assign(trained_on=answers.dataset, shared=0)]
    for name, (detector, source) in others.items():
        linked = related_groups([answer.question for answer in (*answers, *source.answers)])
        fresh = ~np.isin(linked[: len(answers)], linked[len(answers) :])
        part = pd.DataFrame({"method": _METHODS, "n": fresh.sum(), "trained_on": name, "shared": (~fresh).sum()})
        if fresh.sum() >= MIN_GROUP:
            evidence = tested.evidence.among(fresh)
            scores = np.column_stack([detector._probe.logits(evidence), detector._combined.logits(evidence)])
            found = Bootstrap(tested.groups[fresh], tested.seed).auc(scores, tested.correct[fresh])
            part = part.assign(auc=found.value, auc_low=found.low, auc_high=found.high)
        parts.append(part)
    table = pd.concat(parts, ignore_index=True)[["trained_on", *columns, "shared"]]
    return Results(transfer=labelled(table, answers.model, answers.dataset))
