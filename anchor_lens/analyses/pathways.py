"""The main analysis: split examples by whether cutting the question flips the probe, and test the split."""

import warnings
from collections.abc import Iterable, Sequence

from anchor_lens.analyses.hook_effects import hook_effects
from anchor_lens.analyses.measuring import measure_all, probed_layers
from anchor_lens.analyses.split import PathwayResult, analyse, require_enough, usable
from anchor_lens.data.answers import Answer, as_answers
from anchor_lens.data.prompts import Prompt, resolve_prompt
from anchor_lens.data.spans import Span
from anchor_lens.errors import AnchorLensWarning
from anchor_lens.hooks.binding import AnyHook, listed, refuse_namesakes
from anchor_lens.hooks.hook import Hook
from anchor_lens.hooks.sites import Layers, layer_choice
from anchor_lens.model.lens import Lens
from anchor_lens.results.settings import MeasureSettings, ProbeSettings
from anchor_lens.results.tables import combine, tables_of


def pathways(
    lens: Lens,
    answers: Iterable[Answer],
    *,
    site: str = MeasureSettings.site,
    at: Span | str = MeasureSettings.at,
    keys: Span | str = MeasureSettings.keys,
    mode: str = MeasureSettings.mode,
    layers: Layers = None,
    draws: int = MeasureSettings.draws,
    refusal_prompt: Prompt | str | None = "refusal",
    folds: int = ProbeSettings.folds,
    probe_c: float = ProbeSettings.probe_c,
    shuffles: int = ProbeSettings.shuffles,
    seed: int = MeasureSettings.seed,
    hooks: Iterable[AnyHook] = (),
) -> PathwayResult:
    """Probe `site` at the last token of `at`, cut attention to `keys`, and test what follows.

    Args:
        mode: How attention is cut, `zero` or `mask`.
        layers: The layers to probe. The cut itself always covers every layer up to the probe's.
        draws: How many random knockouts each example gets as its control.
        refusal_prompt: Asks each question again with leave to refuse. None skips that.
        probe_c: The inverse strength of the probes' L2 penalty.
        shuffles: How many times the probes are refitted to shuffled labels.
        hooks: Further interventions. Each gets a condition and curves of its own, as from `hook_effects`.
    """
    answers = as_answers(answers, lens.name)
    settings = MeasureSettings(
        site=site,
        at=at,
        keys=keys,
        mode=mode,
        layers=layer_choice(layers),
        draws=draws,
        refusal_prompt=None if refusal_prompt is None else resolve_prompt(refusal_prompt),
        seed=seed,
    )
    probe_settings = ProbeSettings(folds=folds, probe_c=probe_c, shuffles=shuffles)
    probed = probed_layers(lens, settings)
    require_enough(usable(answers, settings))
    # A list of donors follows the answers as given, and the analysis will leave some of those out.
    hooks = [h.matched(answers) if isinstance(h, Hook) and isinstance(h.donors, Sequence) else h for h in listed(hooks)]
    refuse_namesakes(hooks)
    result = analyse(measure_all(lens, answers, settings), probed, settings, probe_settings)
    further = [hook_effects(lens, result, hook) for hook in hooks]
    result = PathwayResult(**tables_of(combine([result, *further])), _split=result._split)
    for note in result.notes.get("note", ()):
        warnings.warn(note, AnchorLensWarning, stacklevel=2)
    return result
