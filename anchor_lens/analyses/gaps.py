"""How far Q-Anchored and A-Anchored examples differ: raw, and beyond the probe's clean verdict."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy import ndarray

from anchor_lens.analyses.cohort import Cohort
from anchor_lens.results.tables import EVERYONE
from anchor_lens.stats.adjustment import adjusted_gap, covariates
from anchor_lens.stats.bootstrap import MIN_GROUP
from anchor_lens.stats.significance import sign_flip_pvalues

VERDICTS = {"predicted correct": True, "predicted incorrect": False}


def pathway_gaps(cohort: Cohort, outcomes: Mapping[str, ndarray], experiment: str) -> pd.DataFrame:
    """Q-Anchored less A-Anchored at each layer, for outcomes shaped [row] or [row, layer].

    The raw gap is taken among all rows. The adjusted ones are taken within each clean verdict, and
    their p-values allow for every layer, verdict and outcome in this call.
    """
    records, tested, evidence, discounts = [], [], [], []
    for measure, outcome in outcomes.items():
        values = np.broadcast_to(outcome.reshape(len(outcome), -1), cohort.clean.shape)
        raw = cohort.bootstrap.difference(values, cohort.q_anchored, ~cohort.q_anchored)
        for column, layer in enumerate(cohort.layers):
            known, member = ~np.isnan(values[:, column]), cohort.q_anchored[:, column]
            if not known.any():
                continue
            record = {"experiment": experiment, "measure": measure, "layer": layer}
            gap = {"gap": raw.value[column], "low": raw.low[column], "high": raw.high[column]}
            records.append({**record, "among": EVERYONE, **gap, **_sizes(member[known])})

            for among, verdict in VERDICTS.items():
                rows = known & ((cohort.clean[:, column] > 0) == verdict)
                sizes = _sizes(member[rows])
                records.append({**record, "among": among, **sizes})
                if min(sizes.values()) < MIN_GROUP:
                    continue
                basis = covariates(cohort.clean[rows, column], cohort.relations[rows])
                if found := adjusted_gap(values[rows, column], member[rows], basis, cohort.groups[rows]):
                    records[-1] |= {"gap": found.value, "low": found.low, "high": found.high}
                    tested.append(len(records) - 1)
                    evidence.append(np.zeros(len(rows)))
                    evidence[-1][rows] = found.contributions
                    discounts.append(found.understatement)

    gaps = pd.DataFrame(records).assign(p_value=np.nan)
    if tested:
        pvalues = sign_flip_pvalues(
            np.column_stack(evidence), cohort.groups, cohort.seed, two_sided=True, discount=np.array(discounts)
        )
        gaps.loc[tested, "p_value"] = pvalues
    return gaps


def _sizes(member: ndarray) -> dict[str, int]:
    return {"n_q_anchored": int(member.sum()), "n_a_anchored": int((~member).sum())}
