"""`PathwayResult`: a pathway analysis as a user holds it, and as every experiment receives it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from anchor_lens.core.cohort import Cohort, delta_p, flips
from anchor_lens.core.random_control import INSERTED, random_span, with_unrelated
from anchor_lens.core.shards import CLEAN, Measured
from anchor_lens.core.storage import write_pathways, write_shard
from anchor_lens.data.answer import Answer
from anchor_lens.data.answers import Answers
from anchor_lens.data.prompts import as_record
from anchor_lens.data.spans import Example
from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.attention import is_knockout, knockout
from anchor_lens.hooks.hook import AnyHook, Hook, bind_hooks
from anchor_lens.model.lens import Lens
from anchor_lens.probes.by_layer import Probes
from anchor_lens.probes.probe import UNSAID, ProbeSettings
from anchor_lens.progress import track
from anchor_lens.results.saving import AnalysisToSave, ToSave, Write
from anchor_lens.results.settings import MeasureSettings
from anchor_lens.results.tables import Results, tables_of
from anchor_lens.rules import Rules, as_methods
from anchor_lens.stats.bootstrap import random_stream


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PathwayResult(Results):
    """The tables of a pathway analysis, with its answers and probes. Printing it gives the findings in words.

    Its arrays are NumPy's. They have a row for each of `examples`, and a column for each of `layers`.
    """

    probes: Probes
    """The fitted probes, with their directions."""
    settings: MeasureSettings
    """The `site`, `at`, `keys`, `mode`, `draws` and `seed` that the analysis used."""
    _cohort: Cohort
    _later_layer: int
    _probe_record: dict[str, object]
    _probing: ProbeSettings | None
    """None for a stored result of a user's classifier, which has to be given again."""
    _rules: Rules
    _measured: Callable[[], Measured]
    """Gives the shards that were analysed. For a stored result it reads them, and raises if they are gone."""
    _features: Callable[[int], ndarray] | None
    """The clean activations by layer. They are kept only for a classifier that has to be refitted when opened."""

    @property
    def examples(self) -> Answers:
        """The answers that were analysed. The span `random_0` holds each one's control tokens, if it has any."""
        return self._cohort.answers

    @property
    def layers(self) -> tuple[int, ...]:
        """The layers that were probed."""
        return self._cohort.layers

    @property
    def correct(self) -> Bool[ndarray, " example"]:
        """Whether each answer is right."""
        return self._cohort.correct.copy()

    @property
    def clean(self) -> Float[ndarray, "example layer"]:
        """The log-odds that each answer is right, by the probe that never saw it."""
        return self._cohort.clean.copy()

    @property
    def knocked_out(self) -> Float[ndarray, "example layer"]:
        """The same log-odds when attention to the exact question is cut."""
        return self._cohort.knocked_out.copy()

    @property
    def q_anchored(self) -> Bool[ndarray, "example layer"]:
        """Whether that cut flips the probe's verdict. If not, the answer is A-Anchored."""
        return self._cohort.q_anchored.copy()

    def activations(self, cut: str | None = None) -> Float[ndarray, "example layer feature"]:
        """Get the activations that the probes read. The model does not run.

        Args:
            cut: `knockout`, or `random_0` for the first draw of its control; by default the clean pass. An unknown name
                gets a list of all that there are.

        Returns:
            A vector for each of `examples` and `layers`. An example without a random control has NaN under that cut.
        """
        measured = self._measured()
        names = [name for each in measured.cuts for name in (each.name, *each.draw_names)]
        if cut is not None and cut not in names:
            raise AnchorLensError(
                f"There is no cut {cut!r}; choose from {', '.join(names)}, or none for the clean pass."
            )
        return np.stack([measured.read(cut or CLEAN, measured.layers.index(layer)) for layer in self.layers], axis=1)

    def _renamed(self, names: Mapping[str, str]) -> "PathwayResult":
        answers = replace(self.examples, dataset=names[self.examples.dataset])
        return replace(super()._renamed(names), _cohort=replace(self._cohort, answers=answers))

    def _to_save(self) -> ToSave:
        made_by = self.examples.methods
        settings: dict[str, object] = {
            name: made_by[name] for name in ("question_extractor", "answer_extractor") if name in made_by
        }
        if "prompt" in made_by:
            settings["prompt"] = as_record(made_by["prompt"])
        grader = {"grader": made_by["grader"]} if "grader" in made_by else {}
        analysis = AnalysisToSave(
            self.examples.model,
            self.examples.dataset,
            self._rules,
            recorded={"settings": settings | as_record(self.settings), "analysis": grader | self._probe_record},
            write=partial(write_pathways, self),
            shards=self._shards_to_save,
        )
        return ToSave(tables_of(self), [analysis])

    def _shards_to_save(self) -> tuple[Sequence[str], list[Write]]:
        measured = self._measured()
        ids = measured.ids or [*(answer.id for answer in measured.given), *measured.given.excluded]
        indices = [measured.layers.index(layer) for layer in self.layers]
        return ids, [partial(write_shard, shard.at_layers(indices)) for shard in measured.shards]

    def _methods(self) -> dict[str, object]:
        settings = {
            name: value for name, value in vars(self.settings).items() if name not in ("layers", "refusal_choice")
        }
        return {**self.examples.methods, **settings, **UNSAID, **self._probe_record, **as_methods(self._rules)}

    def _for_measuring_again(self) -> tuple[MeasureSettings, ProbeSettings]:
        """Return the settings with which an experiment reads the same activations, and fits probes of the same kind."""
        if self._probing is None:
            raise AnchorLensError("This analysis's classifier is not stored; give it as pathways(probe=...).")
        return replace(self.settings, layers=self.layers, refusal_prompt=None, refusal_choice=None), self._probing

    def at_layer(self, layer: int | None = None) -> "PathwayResult":
        """Narrow the arrays and probes to one layer, for an experiment that sweeps over something else.

        Args:
            layer: One of `layers`; by default the one whose probe validated best in the later half.

        Returns:
            A result with that one layer. Its tables stay whole.
        """
        if layer is None:
            layer = self._later_layer
        probes = self.probes._at(layer)
        features = self._features and partial(_one_layer, self._features, self.layers.index(layer))
        return replace(
            self, probes=probes, _cohort=self._cohort.at_layer(layer), _later_layer=layer, _features=features
        )

    def rows(self, examples: Iterable[Example]) -> Int[ndarray, " given"]:
        """Find where some examples lie in this result's arrays.

        Args:
            examples: Any of `examples`, or edited copies of them.

        Returns:
            The row of each.
        """
        return np.array([self.probes._row(example) for example in examples], dtype=int)

    def logits(
        self, lens: Lens, examples: Iterable[Answer] | None = None, hooks: Iterable[AnyHook] = ()
    ) -> Float[ndarray, "example layer"]:
        """Run the model again, and let each example's own probes judge it.

        Args:
            lens: The model that was analysed.
            examples: Some of `examples`, or edited copies of them; by default all.
            hooks: Interventions that act during the pass.

        Returns:
            The log-odds, shaped like `clean`, with NaN in the rows of the examples that were not given.
        """
        chosen = list(self.examples if examples is None else examples)
        bound = bind_hooks(hooks, chosen)

        def judge(batch: list[Answer]) -> ndarray:
            activations = lens.read(batch, self.settings.site, self.settings.at, layers=self.layers, hooks=bound)
            return self.probes.logits(activations, batch).numpy()

        logits = np.full(self.clean.shape, np.nan)
        if chosen:
            logits[self.rows(chosen)] = lens.runner.map_batches(judge, chosen, "Probing")
        return logits

    def control_logits(
        self, lens: Lens, cut: Hook, examples: Iterable[Answer] | None = None
    ) -> Float[ndarray, "example layer"]:
        """Give any knockout its matched random control: the same cut, of as many other tokens.

        They are drawn from `al.analyses.control_pool`. A whole passage or question has no other tokens, so as many
        unrelated ones are put before it, and the control is the change that cutting those makes.

        Args:
            lens: The model that was analysed.
            cut: What `al.hooks.knockout` gave.
            examples: Some of `examples` that have its span; by default all.

        Returns:
            The log-odds, shaped like `clean`, with NaN where an example was not given or has too few other tokens.
        """
        if not (isinstance(cut, Hook) and is_knockout(cut)):
            raise AnchorLensError("A random control is matched to a cut from al.hooks.knockout, which this is not.")
        keys = cut.arguments["keys"]
        seed = self.settings.seed
        drawn = []
        lengthened = []
        for example in self.examples if examples is None else examples:
            positions = random_span(example, keys, lens.tokenizer, seed)
            if positions:
                drawn.append(example.with_spans(**{INSERTED: positions}))
            longer = with_unrelated(example, keys, lens.tokenizer, lens.context_length, seed)
            if longer:
                lengthened.append(longer)
        control = [knockout(**{**cut.arguments, "keys": INSERTED}, layers=cut.layers)]
        # The inserted tokens change the logits by being there. Only what cutting them changes is the control.
        moved = self.clean + self.logits(lens, lengthened, control) - self.logits(lens, lengthened)
        return np.where(np.isnan(moved), self.logits(lens, drawn, control), moved)

    def sweep(
        self, lens: Lens, examples: Iterable[Answer], interventions: Sequence[Iterable[AnyHook]]
    ) -> Float[ndarray, "example intervention"]:
        """Try many interventions on one layer's probes. What a hook cannot have changed is computed once.

        Args:
            lens: The model that was analysed.
            examples: Some of `examples`.
            interventions: A list of hooks for each. They are read at the layer that `at_layer` chose or would choose.

        Returns:
            The log-odds under each intervention, with NaN in the rows of the examples that were not given.
        """
        one_layer = self.at_layer()
        chosen = list(examples)
        bound = [bind_hooks(hooks, chosen) for hooks in interventions]
        logits = np.full((len(self.examples), len(bound)), np.nan)
        for cached, batch in lens.sweep(chosen):
            one_layer.logits(cached, batch)  # the streams that each intervention starts from
            for column, hooks in enumerate(track(bound, "Intervening", "passes")):
                logits[self.rows(batch), column] = one_layer.logits(cached, batch, hooks)[self.rows(batch), 0]
        return logits

    def delta_p(self, logits: Float[ndarray, "example column"]) -> Float[ndarray, "example column"]:
        """Measure how far the probes have moved from their clean verdicts.

        Args:
            logits: Log-odds under some intervention, such as the method `logits` gives.

        Returns:
            ΔP: the change, in percentage points, in the probability of the class that the clean probe predicted.
        """
        return delta_p(self.clean, logits)

    def flips(self, logits: Float[ndarray, "example column"]) -> Float[ndarray, "example column"]:
        """Find where the probes' verdicts have changed.

        Args:
            logits: Log-odds under some intervention, such as the method `logits` gives.

        Returns:
            1 where the verdict differs from the clean one, 0 where it holds, and NaN where `logits` has NaN.
        """
        return flips(self.clean, logits)

    def random(self, *purpose: str | int) -> np.random.Generator:
        """Make random numbers that are the same whenever and wherever the experiment runs.

        Args:
            purpose: Words or numbers that set this generator apart from others, such as a question's id.

        Returns:
            A NumPy generator, seeded by those and by the analysis's seed.
        """
        return random_stream(self.settings.seed, *purpose)


def _one_layer(features: Callable[[int], ndarray], index: int, _: int) -> ndarray:
    return features(index)
