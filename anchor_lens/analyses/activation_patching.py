"""Question- and answer-anchored activation patching: at which depth the evidence leaves the question.

1. Each example gets a donor: the same text with another question's key words in it.
2. The token patch is the donor itself. Its effect on each readout is the whole effect that there is to reproduce.
3. Each activation patch gives the example the donor's activations, in one span at one layer.
4. A curve shows how much of the token patch's effect each activation patch reproduces.

The readouts are the probe's logit, the answer's log-probability and, as a control, some random directions.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from anchor_lens import Answer, Lens, experiment, span
from anchor_lens.analyses import Chart, Findings, PathwayResult, Series
from anchor_lens.hooks import patch_span, swap_questions

# The columns of an array of readouts.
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
        series, label=f"{name.capitalize()}, random direction", control=True, colour_of=name
    )
    for name, series in _PATCHED.items()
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

    # The random directions are the probe's weights with random signs: as sensitive to each feature, but to no purpose.
    weights_by_fold, _ = result.probes.coefficients(layer)
    weights = weights_by_fold[0].numpy()
    signs = result.random("directions").choice([-1, 1], (len(weights), _RANDOM_DIRECTIONS))
    directions = weights[:, None] * signs

    keys = span(settings.keys)
    answer_start = span("exact_answer").first()
    between = keys.first().after() - keys - answer_start - answer_start.after()
    spans = {"question": keys, "between": between, "answer": span("exact_answer")}

    clean_logits = result.clean[:, 0]
    trusted = result.correct & (clean_logits > 0)
    donors = swap_questions(result.examples, keys, settings.seed)

    def row_of(answer: Answer) -> int:
        return int(result.rows([answer])[0])

    findings.keep(lambda answer: trusted[row_of(answer)], "a wrong answer, or one that the probe calls wrong")
    findings.keep(
        lambda answer: answer.spans["exact_answer"] and between.positions(answer),
        "no exact answer, or no token between it and the question",
    )
    findings.keep(lambda answer: donors[row_of(answer)], "no donor of the same relation with another answer and length")
    findings.sample(limit)

    def readouts(cached: Lens, answers: Sequence[Answer], *hooks: Any) -> Float[ndarray, "row readout"]:
        vectors, logprobs = cached.read_with_logprob(answers, settings.site, settings.at, layer, hooks=hooks)
        return np.column_stack([result.probes.logits(vectors, answers), logprobs, vectors[:, 0].numpy() @ directions])

    patched_layers = range(layer + 1)
    token_effects = np.full((len(result.examples), 2 + _RANDOM_DIRECTIONS), np.nan)
    patch_effects = {name: np.full((len(patched_layers), *token_effects.shape), np.nan) for name in spans}
    for cached, batch in lens.sweep(findings.examples):
        rows = result.rows(batch)
        clean = readouts(cached, batch)
        batch_donors = list(filter(None, (donors[row] for row in rows.tolist())))  # every example that was kept has one
        token_effects[rows] = readouts(cached, batch_donors) - clean
        for patched_layer in patched_layers:
            for name, where in spans.items():
                patch = patch_span(where, donors=batch_donors, site=site, layers=patched_layer)
                patch_effects[name][patched_layer, rows] = readouts(cached, batch, patch) - clean

    findings.add_rows(
        "patch_tokens", clean_logits + token_effects[:, _PROBE], logprob_change=token_effects[:, _LOGPROB]
    )
    for name, by_layer in patch_effects.items():
        for patched_layer, effects in enumerate(by_layer):
            findings.add_rows(
                f"patch_{name}",
                clean_logits + effects[:, _PROBE],
                logprob_change=effects[:, _LOGPROB],
                patched_layer=float(patched_layer),
            )
            findings.add_gap(f"logit_change, {name}, layer {patched_layer}", effects[:, _PROBE])

    curves: list[tuple[str, str, int | slice]] = [
        ("activation_patching", "", _PROBE),
        ("activation_patching", "_random_direction", _RANDOM),
        ("patching_logprob", "", _LOGPROB),
    ]
    for measure, suffix, columns in curves:
        # The share reproduced is the slope of the activation patch's effect on the token patch's, sum(xy) / sum(x²).
        # Unlike a ratio of means, it does not need the examples' effects to have a common sign.
        whole = token_effects[:, columns].reshape(len(token_effects), -1)
        squares = (whole**2).sum(axis=1)
        for name, by_layer in patch_effects.items():
            reproduced = by_layer[..., columns].reshape(len(patched_layers), *whole.shape)
            products = (reproduced * whole).sum(axis=2).T
            findings.add_curve(
                measure, name + suffix, 100 * products, split=False, per=squares, patched_layer=patched_layers
            )
    findings.add_chart("patching_logprob", _LOGPROB_CHART)
    return findings
