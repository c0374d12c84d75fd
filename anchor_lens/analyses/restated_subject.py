"""The knockout, extended to the subject's copy in a reply. That copy would carry the subject past the usual cut."""

import numpy as np

from anchor_lens import Lens, UndefinedError, experiment
from anchor_lens.analyses import Findings, PathwayResult, Series
from anchor_lens.hooks import knockout


@experiment(
    label="Verdicts flipped (%)",
    caption="Among replies that restate the subject: the knockout of the exact question alone, and with that copy.",
    series={
        "question": Series("Exact question"),
        "both": Series("With the restated subject"),
        "question_random": Series("Control: random tokens", "dashed", control=True, colour_of="question"),
        "both_random": Series("Control: as many more", "dashed", control=True, colour_of="both"),
    },
    reference=0.0,
    by_dataset=True,
)
def restated_subject(lens: Lens, result: PathwayResult) -> Findings:
    """Cut the exact question with and without the subject's copy in the reply, each beside its random control.

    Args:
        lens: The model that was analysed.
        result: What `pathways` returned, for replies in whole sentences.

    Returns:
        The four flip rates, on the replies that restate the subject and have tokens enough for both controls.
        The rows in `effects` cover every reply that restates it.
    """
    findings = Findings(result)
    findings.keep(
        lambda answer: answer.spans.get("restated_subject") and answer.spans["exact_question"], "no restated subject"
    )
    if not findings.examples:
        raise UndefinedError("No reply restates the subject before its exact answer.")

    logits = {}
    for series, keys in (("question", "exact_question"), ("both", "with_restated_subject")):
        cut = knockout(keys, mode=result.settings.mode)
        logits[series] = result.logits(lens, findings.examples, [cut])
        logits[f"{series}_random"] = result.control_logits(lens, cut, findings.examples)

    # The curves cover only the examples that all four series have. A NaN in any series makes the sum NaN.
    in_all_series = ~np.isnan(sum(logits.values()))
    findings.keep(
        lambda answer: in_all_series[result.rows([answer])[0], 0],
        "too few other tokens for the controls, so not in the curves",
    )
    flip_rates = {}
    for series, series_logits in logits.items():
        findings.add_rows(f"restated_subject: {series}", series_logits)
        flips = np.where(in_all_series, 100 * result.flips(series_logits), np.nan)
        findings.add_curve("restated_subject", series, flips, split=False, percent=True)
        flip_rates[series] = flips[in_all_series]
    findings.add_gap("delta_p", result.delta_p(logits["both"]))

    if in_all_series.any():
        means = {series: flips.mean() for series, flips in flip_rates.items()}
        findings.finding = (
            f"on average over the layers, cutting the question's key words flips {means['question']:.1f}% of these "
            f"replies' verdicts, and {means['both']:.1f}% with the restated subject; cutting as many other tokens "
            f"flips {means['question_random']:.1f}% and {means['both_random']:.1f}%"
        )
    return findings
