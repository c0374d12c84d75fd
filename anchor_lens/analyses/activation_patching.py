"""Question- and answer-anchored activation patching: at which depth the evidence leaves the question."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from anchor_lens import Answer, Lens, experiment, span
from anchor_lens.analyses import Chart, Findings, PathwayResult, Series
from anchor_lens.hooks import patch_span, swap_questions

_PROBE = 0
_LOGPROB = 1
_RANDOM = slice(2, None)
_RANDOM_DIRECTIONS = 16
_PATCHED = {
    "question": Series("Exact question patched"),
    "answer": Series("Exact answer patched", "dashed"),
    "between": Series("Tokens between patched", "dash-dotted"),
}
_CONTROLS = {
    f"{name}_random_direction": replace(
        own, label=f"{name.capitalize()}, random direction", control=True, colour_of=name
    )
    for name, own in _PATCHED.items()
}
_STYLE: dict[str, Any] = {"x": "patched_layer", "x_label": "Patched layer", "reference": 0.0, "by_dataset": True}
_LOGPROB_CHART = Chart(
    "Effect on log-probability reproduced (%)",
    "How much of a token patch's effect on the answer's log-probability one layer's activations carry.",
    series=_PATCHED,
    probe_role="patched up to",
    **_STYLE,
)


@experiment(
    label="Effect on the probe reproduced (%)",
    caption="How much of a token patch's effect one layer's activations carry. The curves must cross somewhere, "
    "so compare them with a random direction's.",
    series=_PATCHED | _CONTROLS,
    **_STYLE,
)
def activation_patching(
    lens: Lens,
    result: PathwayResult,
    *,
    site: str = "resid_pre",
    probe_layer: int | None = None,
    limit: int | None = 150,
) -> Findings:
    """Swap in another question's activations, one layer and span at a time. The probe must be linear.

    It covers right answers that the probe calls right.

    Args:
        lens: The model that was analysed.
        result: What `pathways` returned.
        site: Where in a layer the activations are swapped.
        probe_layer: The layer whose probe reads the effect; by default the best in the later half.
        limit: The size of a seeded sample of the examples, or None for all.

    Returns:
        For the question, the answer and the tokens between, the share that each layer reproduces of the effect of
        swapping the question's own tokens: on the probe, on random directions, and on the answer's log-probability.
    """
    result = result.at_layer(probe_layer)
    findings = Findings(result)
    (layer,) = result.layers
    settings = result.settings
    findings.arguments["probe_layer"] = layer
    # The probe's weights with random signs: as sensitive to each feature, but pointing nowhere.
    weights = result.probes.coefficients(layer)[0][0].numpy()
    directions = weights[:, None] * result.random("directions").choice([-1, 1], (len(weights), _RANDOM_DIRECTIONS))

    keys = span(settings.keys)
    answer = span("exact_answer").first()
    between = keys.first().after() - keys - answer - answer.after()
    spans = {"question": keys, "between": between, "answer": span("exact_answer")}
    trusted = result.correct & (result.clean[:, 0] > 0)
    donors = swap_questions(result.examples, keys, settings.seed)
    findings.keep(lambda a: trusted[result.rows([a])[0]], "a wrong answer, or one that the probe calls wrong")
    findings.keep(
        lambda a: a.spans["exact_answer"] and between.positions(a),
        "no exact answer, or no token between it and the question",
    )
    findings.keep(lambda a: donors[result.rows([a])[0]], "no donor of the same relation with another answer and length")
    findings.sample(limit)

    def readouts(cached: Lens, answers: Sequence[Answer], *hooks: Any) -> Float[ndarray, "row readout"]:
        vectors, logprobs = cached.read_with_logprob(answers, settings.site, settings.at, layer, hooks=hooks)
        return np.column_stack([result.probes.logits(vectors, answers), logprobs, vectors[:, 0].numpy() @ directions])

    earlier = range(layer + 1)
    whole = np.full((len(result.examples), 2 + _RANDOM_DIRECTIONS), np.nan)
    changes = {name: np.full((len(earlier), *whole.shape), np.nan) for name in spans}
    for cached, batch in lens.sweep(findings.examples):
        rows = result.rows(batch)
        clean = readouts(cached, batch)
        own = [donor for row in rows.tolist() if (donor := donors[row])]
        whole[rows] = readouts(cached, own) - clean
        for at in earlier:
            for name, where in spans.items():
                changes[name][at, rows] = (
                    readouts(cached, batch, patch_span(where, donors=own, site=site, layers=at)) - clean
                )

    findings.add_rows("patch_tokens", result.clean[:, 0] + whole[:, _PROBE], logprob_change=whole[:, _LOGPROB])
    for name in spans:
        for at, change in enumerate(changes[name]):
            after = result.clean[:, 0] + change[:, _PROBE]
            findings.add_rows(f"patch_{name}", after, logprob_change=change[:, _LOGPROB], patched_layer=float(at))
            findings.add_gap(f"logit_change, {name}, layer {at}", change[:, _PROBE])
    lines: list[tuple[str, str, int | slice]] = [
        ("activation_patching", "", _PROBE),
        ("activation_patching", "_random_direction", _RANDOM),
    ]
    for measure, suffix, readout in [*lines, ("patching_logprob", "", _LOGPROB)]:
        total = whole[:, readout].reshape(len(whole), -1)
        for name, change in changes.items():
            # The slope of the patch's effect on the token patch's, which needs no common sign.
            product = (change[..., readout].reshape(len(earlier), *total.shape) * total).sum(axis=2).T
            findings.add_curve(
                measure, name + suffix, 100 * product, split=False, per=(total**2).sum(axis=1), patched_layer=earlier
            )
    findings.add_chart("patching_logprob", _LOGPROB_CHART)
    return findings
