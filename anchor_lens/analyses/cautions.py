"""What a reader must be told before trusting a pathway analysis."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from anchor_lens.analyses.cohort import Cohort
from anchor_lens.data.spans import span
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.stats.bootstrap import MIN_GROUP

_EXTREME_RATE = 5


def cautions(cohort: Cohort, settings: MeasureSettings, idk_rate: Float[ndarray, " row"]) -> Iterator[str]:
    total = len(cohort.answers)
    at = span(settings.at).last()
    unseen = sum(at.positions(a)[0] < (a.spans["exact_answer"] or a.spans["answer"])[0] for a in cohort.answers)
    if unseen:
        yield f"At {settings.at}, the probe has not seen the exact answer in {unseen} of {total} examples."
    if settings.site in ("resid_pre", "q", "k", "v") and 0 in cohort.layers:
        yield f"{settings.site} of layer 0 comes before any attention, so all examples there are A-Anchored."
    if (rarer := int(min(cohort.correct.sum(), (~cohort.correct).sum()))) < MIN_GROUP:
        yield f"The rarer grade has only {rarer} answers, so the probes are unreliable."
    if restating := sum(answer.restates_subject for answer in cohort.answers):
        yield f"{restating} of {total} answers restate the subject, which carries it past the knockout."
    asked = idk_rate[~np.isnan(idk_rate)]
    if len(asked) and not _EXTREME_RATE < asked.mean() < 100 - _EXTREME_RATE:
        yield (
            f'The model says "I don\'t know" to {asked.mean():.0f}% of questions, which tells little; '
            "read idk_probability instead, or change the refusal prompt."
        )
    if np.isnan(cohort.log_popularity).all():
        yield "These questions have no popularity, so that figure has no line for them."
