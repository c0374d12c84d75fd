"""A custom hook as an experiment, on equal terms with the knockout."""

from collections.abc import Mapping

import numpy as np

from anchor_lens.core.experiment import Findings, check_subject
from anchor_lens.core.random_control import missing_reason
from anchor_lens.core.result import PathwayResult
from anchor_lens.data.editing import NO_DONOR
from anchor_lens.fingerprints import fingerprint
from anchor_lens.hooks.attention import is_knockout
from anchor_lens.hooks.hook import AnyHook, Hook, condition_name, describe_value, listed
from anchor_lens.model.lens import Lens
from anchor_lens.results.charts import control_name
from anchor_lens.results.tables import Results


def hook_effects(lens: Lens, result: PathwayResult, hook: AnyHook) -> Results:
    """Measure how any hook moves every layer's probe.

    Args:
        lens: The model that was analysed.
        result: What `pathways` returned.
        hook: A built-in hook, one of your own, or TransformerLens's `(name, function)` pair.

    Returns:
        Its ΔP, split by the knockout's pathways, and its flip rate on the examples that the knockout's covers.
        A knockout of another span gets a random control of its own, and both rates cover the examples that have one.
        Draw them beside the knockout with `al.figures.delta_p([result, this])`.
    """
    (hook,) = listed([hook])
    name = condition_name(hook)
    check_subject(name, lens, result)
    findings = Findings(result)
    if isinstance(hook, Hook):
        function = hook.function
        arguments = {**hook.arguments, **{key: getattr(hook, key) for key in ("site", "layers", "touches", "donors")}}
        findings.with_span(*sorted(hook.touches.names() if hook.touches else ()))
        hook = hook.matched(findings.examples)
        donors = hook.donors
        if isinstance(donors, Mapping):
            findings.keep(lambda answer: donors.get(answer.id), NO_DONOR)
    else:
        function = hook[1]
        arguments = {"name": hook[0], "function": hook[1]}
    findings.arguments = {key: describe_value(value) for key, value in arguments.items()}

    source_hash = fingerprint(function)
    after = result.logits(lens, findings.examples, [hook])
    controlled = set(result.effects.loc[result.effects["condition"] == "random", "id"])
    paired = np.array([[answer.id in controlled] for answer in result.examples])
    control = None
    if isinstance(hook, Hook) and is_knockout(hook):
        control = result.control_logits(lens, hook, findings.examples)
        paired = ~np.isnan(control)
        reason = missing_reason(hook.arguments["keys"])
        findings._left_out.append((f"{reason}, so no flip rate", len(findings.examples) - int(paired[:, 0].sum())))
    findings.add_rows(name, after)
    findings.add_curve("delta_p", name, result.delta_p(after))
    findings.add_curve(
        "flip_rate", name, np.where(paired, 100 * result.flips(after), np.nan), split=False, percent=True
    )
    findings.add_gap("delta_p", result.delta_p(after))

    rates = findings._curves[-1].dropna(subset="value")
    finding = "too few examples for a flip rate"
    if control is not None:
        findings.add_rows(control_name(name), control)
        findings.add_curve("flip_rate", control_name(name), 100 * result.flips(control), split=False, percent=True)
    if len(rates):
        top = rates.sort_values("value", kind="stable").iloc[-1]
        cuts = result.curves[(result.curves["measure"] == "flip_rate") & (result.curves["layer"] == top["layer"])]
        beside = dict(zip(cuts["series"], cuts["value"], strict=True))
        finding = (
            f"flips at most {top['value']:.1f}% of verdicts, at layer {top['layer']}, where the knockout flips "
            f"{beside['knockout']:.1f}% and a random cut {beside['random']:.1f}%"
        )
        if control is not None:
            control_rate = 100 * np.nanmean(result.flips(control)[:, result.layers.index(top["layer"])])
            finding += f"; its own random control flips {control_rate:.1f}%"
    findings.finding = finding
    return findings._results(name, source_hash)
