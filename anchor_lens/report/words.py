"""What the report says: each finding beside its control, and what each figure shows."""

from collections.abc import Iterator
from dataclasses import dataclass

from anchor_lens.results.summary import CLAIMS, by_cell, detection_findings, headline, judge_claim
from anchor_lens.results.tables import Results, tables_of

_CONTROLS = {
    "tokens": "Cutting the exact question must flip the probe more often than cutting as many other words.",
    "truth": "That excess must be larger than it ever is for probes fitted to shuffled labels.",
    "groups": "The pathways must still differ among answers that the clean probe judged alike.",
}
CAPTIONS = {
    "delta_p": "How far the probe's confidence moves when the exact question is cut. The groups are defined by that "
    "move, so any disturbance draws a falling line and a flat one. Read it with the flip rate.",
    "flip_rate": "How often the probe changes its verdict under the real cut and under a random one. "
    "The difference is the evidence that these tokens matter.",
    "accuracy": "The share of right answers in each pathway. Where the control's lines lie as far apart, "
    "the gap only repeats the probe's verdict.",
    "idk_rate": "How often the model says that it does not know, when asked again with leave to do so.",
    "idk_probability": "The probability of that whole phrase, which still varies when the rate is near 0 or 100.",
    "popularity": "How well known the subjects of each pathway are.",
    "probe_auc": "How well each layer's probe tells right from wrong on questions that it never saw, "
    "beside what can be had without it.",
    "stability": "How well the split agrees with itself under other choices. 1 is perfect, and 0 is chance.",
    "token_patching": "How often another example's exact question flips the probe, beside a swap of other tokens.",
    "answer_only": "How far the probe moves when the question is taken out, beside the removal of random tokens.",
    "logit_lens": "The probability of the answer's first token, read from each layer.",
    "saliency": "How much the probe's loss depends on attention to the exact question.",
    "activation_patching": "How much of a token patch's effect one layer's activations carry. The curves must cross "
    "somewhere, so compare them with a random direction's.",
    "patching_logprob": "The same for the answer's log-probability.",
    "window_knockout": "What one later probe loses when only a window of layers is cut.",
    "head_knockout": "What it loses when a single head is cut.",
    "detection": "Detectors of wrong answers on held-out folds. The differences are paired, "
    "so they can be certain where the AUCs' own intervals overlap.",
    "transfer": "Detectors fitted on one dataset and tested on another. The diagonal is cross-fitted.",
    "retention": "Smoothed lines over faint raw values, with 95% intervals where there are counts. "
    "A step with nothing to count is a gap.",
}


@dataclass(frozen=True)
class Claim:
    title: str
    control: str
    verdict: str
    evidence: str


@dataclass(frozen=True)
class Findings:
    title: str
    lines: list[str]
    claims: list[Claim]
    notes: list[str]


def findings(results: Results) -> Iterator[Findings]:
    for row, own in by_cell(tables_of(results)):
        tested = {} if own["claims"].empty else CLAIMS
        yield Findings(
            f"{row['model']} on {row['dataset']}",
            [*headline(row), *detection_findings(own["detection"])],
            [Claim(title, _CONTROLS[claim], *judge_claim(claim, own)) for claim, title in tested.items()],
            [*([row["failure"]] if isinstance(row.get("failure"), str) else []), *own["notes"].get("note", ())],
        )
