"""Answer only: take the question out of the prompt, and ask the same probes again."""

from anchor_lens import Answer, Lens, experiment, span
from anchor_lens.analyses import Findings, PathwayResult, Series
from anchor_lens.hooks import edit_tokens


@experiment(
    label="ΔP without the question (points)",
    caption="How far the probe moves when the question is taken out, beside the removal of random tokens.",
    series={"question": Series(), "random": Series("Control: random tokens removed", control=True)},
    reference=0.0,
)
def answer_only(lens: Lens, result: PathwayResult) -> Findings:
    """Take the question out of the prompt, and see how far the probes move.

    The rest of the prompt stays, so that the answer does not become the attention sink.

    Args:
        lens: The model that was analysed.
        result: What `pathways` returned.

    Returns:
        ΔP by pathway without the question, beside ΔP without the random control's tokens.
    """

    def without(answer: Answer, name: str) -> Answer:
        """Replace each token of the span `name` by no tokens."""
        return edit_tokens(answer, dict.fromkeys(answer.spans[name], ()))

    def can_still_be_probed(answer: Answer) -> bool:
        remaining = without(answer, "question").spans
        return all(remaining[name] for name in span(result.settings.at).names())

    findings = Findings(result)
    findings.with_span("random_0")
    findings.keep(can_still_be_probed, "the probed span lies in the question")
    for condition, series, removed in (
        ("answer_only", "question", "question"),
        ("answer_only_random", "random", "random_0"),
    ):
        logits = result.logits(lens, [without(answer, removed) for answer in findings.examples])
        findings.add_rows(condition, logits)
        findings.add_curve("answer_only", series, result.delta_p(logits))
        if series == "question":
            findings.add_gap("delta_p", result.delta_p(logits))
    return findings
