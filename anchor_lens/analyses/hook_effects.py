"""A custom hook as an experiment, on equal terms with the knockout."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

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

    source_hash = fingerprint(function)  # before the hook runs, since it may keep state
    logits = result.logits(lens, findings.examples, [hook])

    # Flip rates are compared only among examples that have the control which they are compared with.
    control_logits = None
    if isinstance(hook, Hook) and is_knockout(hook):
        control_logits = result.control_logits(lens, hook, findings.examples)
        has_control = ~np.isnan(control_logits)
        n_without = len(findings.examples) - int(has_control[:, 0].sum())
        findings._left_out.append((f"{missing_reason(hook.arguments['keys'])}, so no flip rate", n_without))
    else:
        controlled_ids = set(result.effects.loc[result.effects["condition"] == "random", "id"])
        has_control = np.array([[answer.id in controlled_ids] for answer in result.examples])

    findings.add_rows(name, logits)
    findings.add_gap("delta_p", result.delta_p(logits))
    findings.add_curve("delta_p", name, result.delta_p(logits))
    flips = np.where(has_control, 100 * result.flips(logits), np.nan)
    findings.add_curve("flip_rate", name, flips, split=False, percent=True)
    findings.finding = _finding(result, findings._curves[-1], control_logits)
    if control_logits is not None:
        findings.add_rows(control_name(name), control_logits)
        findings.add_curve(
            "flip_rate", control_name(name), 100 * result.flips(control_logits), split=False, percent=True
        )
    return findings._results(name, source_hash)


def _finding(result: PathwayResult, flip_rates: pd.DataFrame, control_logits: np.ndarray | None) -> str:
    """Give the hook's highest flip rate, beside the knockout's and the controls' at that layer."""
    flip_rates = flip_rates.dropna(subset="value")
    if flip_rates.empty:
        return "too few examples for a flip rate"
    highest = flip_rates.sort_values("value", kind="stable").iloc[-1]
    layer = highest["layer"]
    at_layer = result.curves[(result.curves["measure"] == "flip_rate") & (result.curves["layer"] == layer)]
    rate_of = dict(zip(at_layer["series"], at_layer["value"], strict=True))
    finding = (
        f"flips at most {highest['value']:.1f}% of the probe's verdicts, at layer {layer}, where the knockout flips "
        f"{rate_of['knockout']:.1f}% and the knockout's random control {rate_of['random']:.1f}%"
    )
    if control_logits is not None:
        control_rate = 100 * np.nanmean(result.flips(control_logits)[:, result.layers.index(layer)])
        finding += f"; its own random control flips {control_rate:.1f}%"
    return finding
