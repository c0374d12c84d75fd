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
    patched = {}
    controls = {}
    for answer, row in zip(findings.examples, result.rows(findings.examples).tolist(), strict=True):
        donor = donors[row]
        if not donor:
            continue
        control = _swap_other_tokens(lens, result, answer, donor)
        if control:
            patched[answer.id] = patch_tokens([answer], [donor], keys)[0]
            controls[answer.id] = control
    findings.keep(lambda answer: answer.id in patched, "no donor of the same relation with another answer")
    findings.keep(lambda answer: len(patched[answer.id].ids) <= lens.context_length, "longer than the model's context")

    for condition, series, edited_by_id in (
        ("token_patching", "exact_question", patched),
        ("token_patching_random", "random", controls),
    ):
        edited = [edited_by_id[answer.id] for answer in findings.examples]
        # An answer counts only at the layers whose probe called it right.
        logits = np.where(result.clean > 0, result.logits(lens, edited), np.nan)
        findings.add_rows(condition, logits)
        findings.add_curve("token_patching", series, 100 * result.flips(logits), percent=True)
        if series == "exact_question":
            findings.add_gap("flip_rate", 100 * result.flips(logits))
    return findings


def _swap_other_tokens(lens: Lens, result: PathwayResult, answer: Answer, donor: Answer) -> Answer | None:
    """Return the control: the answer with each of the random control's tokens replaced by a different token.

    The new tokens are drawn from the donor's question, outside its key words. If those offer none, return None.
    """
    pool = {donor.ids[position] for position in control_pool(donor, result.settings.keys, lens.tokenizer)}
    generator = result.random("token control", answer.id)
    choices = {position: sorted(pool - {answer.ids[position]}) for position in answer.spans["random_0"]}
    if not all(choices.values()):
        return None
    return edit_tokens(answer, {position: [int(generator.choice(tokens))] for position, tokens in choices.items()})
