"""Token patching: keep the answer, and swap the exact question for another example's."""

import numpy as np

from anchor_lens import Answer, Grade, Lens, experiment
from anchor_lens.analyses import Findings, PathwayResult, Series, control_pool
from anchor_lens.hooks import choose_donors, edit_tokens, patch_tokens


@experiment(
    label="Verdicts flipped (%)",
    caption="How often another example's exact question flips the probe, beside a swap of other tokens.",
    series={"exact_question": Series(), "random": Series("Control: other tokens swapped", control=True)},
    y_limits=(-2.0, 102.0),
)
def token_patching(lens: Lens, result: PathwayResult) -> Findings:
    """Swap the question's key words for those of another question, keep the answer, and ask the probes again.

    Only right answers are patched, and at each layer only those that its probe calls right count.

    Args:
        lens: The model that was analysed.
        result: What `pathways` returned.

    Returns:
        How often the swap flips the probe, by pathway, beside a swap of as many other tokens of the question.
    """
    findings = Findings(result)
    keys = result.settings.keys
    findings.keep(lambda answer: answer.grade is Grade.CORRECT, "a wrong answer")
    findings.with_span("random_0")

    donors = choose_donors(result.examples, keys, seed=result.settings.seed)
    pairs = {}
    for answer, row in zip(findings.examples, result.rows(findings.examples).tolist(), strict=True):
        donor = donors[row]
        if donor and (control := _swap_other_tokens(lens, result, answer, donor)):
            pairs[answer.id] = patch_tokens([answer], [donor], keys)[0], control
    findings.keep(lambda a: a.id in pairs, "no donor of the same relation with another answer")
    findings.keep(lambda a: len(pairs[a.id][0].ids) <= lens.context_length, "longer than the model's context")

    for arm, (condition, series) in enumerate(
        [("token_patching", "exact_question"), ("token_patching_random", "random")]
    ):
        edited = [pairs[answer.id][arm] for answer in findings.examples]
        logits = np.where(result.clean > 0, result.logits(lens, edited), np.nan)
        findings.add_rows(condition, logits)
        findings.add_curve("token_patching", series, 100 * result.flips(logits), percent=True)
        if series == "exact_question":
            findings.add_gap("flip_rate", 100 * result.flips(logits))
    return findings


def _swap_other_tokens(lens: Lens, result: PathwayResult, answer: Answer, donor: Answer) -> Answer | None:
    """Each control token becomes a different one, drawn from the donor's other question tokens."""
    pool = {donor.ids[at] for at in control_pool(donor, result.settings.keys, lens.tokenizer)}
    stream = result.random("token control", answer.id)
    choices = {at: sorted(pool - {answer.ids[at]}) for at in answer.spans["random_0"]}
    if not all(choices.values()):
        return None
    return edit_tokens(answer, {at: [int(stream.choice(tokens))] for at, tokens in choices.items()})
