"""Answer only: take the question out of the prompt, and ask the same probes again."""

from anchor_lens.analyses.cohort import delta_p
from anchor_lens.analyses.experiment import CONTROL, Examples, Experiment, pathway_curves
from anchor_lens.analyses.rows import effect_rows
from anchor_lens.analyses.split import PathwayResult
from anchor_lens.data.editing import edit_tokens
from anchor_lens.model.lens import Lens
from anchor_lens.results.tables import Results


def answer_only(lens: Lens, result: PathwayResult) -> Results:
    """ΔP by pathway without the question, beside ΔP without the random control's tokens.

    The template stays, so that the answer does not become the attention sink.
    """
    experiment = Experiment("answer_only", lens, result)
    cohort, examples = experiment.cohort, experiment.with_control(experiment.everyone)

    def without(name: str) -> Examples:
        return {row: edit_tokens(answer, dict.fromkeys(answer.spans[name], ())) for row, answer in examples.items()}

    examples = experiment.keep(
        examples,
        (row for row, answer in without("question").items() if all(answer.spans[n] for n in experiment.at.names())),
        "the probed span lies in the question",
    )
    real, random = experiment.logits(without("question")), experiment.logits(without(CONTROL))
    change = delta_p(cohort.clean, real)
    return experiment.results(
        [effect_rows(cohort, "answer_only", real), effect_rows(cohort, "answer_only_random", random)],
        [
            *pathway_curves(cohort, "answer_only", "question", change),
            *pathway_curves(cohort, "answer_only", "random", delta_p(cohort.clean, random)),
        ],
        cohort,
        {"delta_p": change},
        {},
    )
