"""From probe scores to the tables of the pathway analysis."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy import ndarray

from anchor_lens.analyses.baselines import probe_quality
from anchor_lens.analyses.cautions import cautions
from anchor_lens.analyses.claims import groups_claim, tokens_claim, truth_claim
from anchor_lens.analyses.cohort import Cohort
from anchor_lens.analyses.control import TOO_FEW
from anchor_lens.analyses.curves import knockout_curves, outcome_curves, stability_curves
from anchor_lens.analyses.gaps import pathway_gaps
from anchor_lens.analyses.rows import effect_rows, exclusion_rows
from anchor_lens.analyses.scoring import Scores
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.results.tables import Results, concatenate, labelled


def tabulate(
    described: Results,
    cohort: Cohort,
    scores: Scores,
    refusals: dict[str, ndarray],
    settings: MeasureSettings,
) -> Results:
    def table(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
        return labelled(concatenate(frames), cohort.answers.model, cohort.answers.dataset)

    outcomes = {"accuracy": 100.0 * cohort.correct, **refusals, "log_popularity": cohort.log_popularity}
    quality, gaps = probe_quality(cohort, scores), pathway_gaps(cohort, outcomes, "pathways")
    refusal_rates = {
        f"{name}_{grade}": pd.Series(values[rows]).mean()
        for name, values in refusals.items()
        for grade, rows in (("correct", cohort.correct), ("incorrect", ~cohort.correct))
    }
    per_example = pd.DataFrame({"id": [a.question.id for a in cohort.answers], "fold": scores.folds, **refusals})
    effects = (
        effect_rows(
            cohort,
            "random" if cut else "knockout",
            scores.cut[cut],
            draw=cut - 1.0 if cut else np.nan,
            displacement=scores.displacement[cut],
            attention_removed=scores.attention_removed[cut],
        )
        for cut in range(len(scores.cut))
    )
    unasked = int(np.isnan(refusals["idk_rate"]).sum()) if settings.refusal_prompt else 0
    exclusions = [
        exclusion_rows("the random control and both its claims", {TOO_FEW: int(np.isnan(scores.cut[1, :, 0]).sum())}),
        exclusion_rows("the I-don't-know rate", {"no reply under the refusal prompt": unasked}),
    ]
    claims = [
        tokens_claim(cohort, scores.cut),
        truth_claim(cohort, scores.cut, scores.shuffled_excess),
        groups_claim(cohort, gaps),
    ]
    curves = [
        *knockout_curves(cohort, scores.cut),
        *outcome_curves(cohort, outcomes),
        *stability_curves(cohort, scores),
    ]
    return Results(
        overview=described.overview.assign(**quality.headline, **refusal_rates),
        answers=described.answers.merge(per_example, on="id", how="left"),
        effects=table(effects),
        curves=table([*curves, *quality.curves]),
        claims=table(claims),
        gaps=table([gaps]),
        exclusions=concatenate([described.exclusions, table(exclusions)]),
        notes=table([pd.DataFrame({"note": list(cautions(cohort, settings, refusals["idk_rate"]))})]),
    )
