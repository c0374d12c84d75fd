"""One pass of the model over the tokens of a layout.

1. Attach the plan's hooks.
2. Attach a reader at each site and layer that is read. Readers come after hooks, so they see what the hooks made.
3. Run the model, and leave it as early as possible: after the last layer read, unless a token is predicted. Only the
   positions that predict are unembedded.
4. Check the hooks, bring the results to the processor, and split them by request.
"""

from collections.abc import Callable
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from anchor_lens.errors import AnchorLensError
from anchor_lens.hooks.sites import ATTENTION_SITES
from anchor_lens.model.engine.arithmetic import products_tuned_for
from anchor_lens.model.engine.call import Finished, ModelCall, calling
from anchor_lens.model.engine.checked_model import CheckedModel
from anchor_lens.model.engine.gradients import unbroken_gradients
from anchor_lens.model.engine.hooking import Hooking, Watch
from anchor_lens.model.engine.layout import Layout
from anchor_lens.model.engine.predictions import predict
from anchor_lens.model.engine.requests import Plan, Reading


class Pass:
    def __init__(self, model: CheckedModel, layout: Layout, plan: Plan, layers: range | None = None) -> None:
        """`layers` are those to run. By default they are all up to the last one that the plan needs."""
        self._model = model
        self._adapter = model.adapter
        self._layout = layout
        self._plan = plan
        self._predicts = len(layout.predicting_places) > 0
        self._layers = layers or range(self._adapter.n_layers if self._predicts else max(plan.layers) + 1)
        self._watch = Watch(layout.requests[0].example.label)
        self._taken: dict[tuple[str, int], Tensor] = {}
        # So many rows of logits take a quarter of the unembedding's size, and its weights are still read seldom enough.
        self._logit_rows = max(64, self._adapter.d_model // 4)
        self._normed: Float[Tensor, "1 predicting d_model"] | None = None
        """The final norm's output at the predicting positions, if there are too many to unembed within the pass."""

    def run(self, prepare: Callable[[ModelCall], None] | None = None) -> list[Reading]:
        """Return a reading for each request. `prepare` adds edits that must come before those of the hooks."""
        adapter = self._adapter
        plan = self._plan
        with calling(self._model, with_foreign_hooks=plan.has_foreign_hooks, keeps_graph=plan.keeps_graph) as call:
            if prepare:
                prepare(call)
            if plan.keeps_graph:
                call.hold(unbroken_gradients(adapter))
            Hooking(adapter, call, self._layout, self._layers, self._watch).attach(plan)
            self._attach_readers(call)
            if not plan.has_foreign_hooks:  # such hooks expect the whole model to run
                self._leave_early(call)
            call.hold(products_tuned_for(self._layout.ids.numel(), adapter.linears))
            try:
                logits = call.run(self._layout.ids, **self._layout.inputs(adapter.dtype, adapter.device))
            finally:
                # A hook's NaN may have caused some other error further on, and is the better explanation.
                self._watch.refuse_bad_rows()
        self._watch.refuse_miscounts()
        return self._readings(logits)

    def _attach_readers(self, call: ModelCall) -> None:
        for site in self._plan.sites:
            for layer in self._adapter.layers_with(site, dict.fromkeys(self._plan.layers)):
                reader = self._watch.once(f"Site {site} of layer {layer}", partial(self._take, site, layer))
                call.edit(site, layer, reader)

    def _take(self, site: str, layer: int, x: Tensor) -> None:
        self._taken[site, layer] = self._layout.pick_read(x, site)

    def _leave_early(self, call: ModelCall) -> None:
        if self._predicts:
            call.hold(self._adapter.model.unembed.register_forward_pre_hook(self._only_predicting))
        else:
            call.stop_after(self._layers[-1])

    def _only_predicting(self, _unembed: torch.nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Give the unembedding only the predicting positions. If they are many, unembed them later, a few at a time."""
        normed = self._layout.pick_predicting(args[0])[None]
        if normed.shape[1] > self._logit_rows and self._model.logit_scale is not None:
            self._normed = normed
            raise Finished
        return normed, *args[1:]

    def _readings(self, logits: Tensor | None) -> list[Reading]:
        requests = self._layout.requests
        n_read = [len(request.read_at) for request in requests]
        n_predicted = [len(request.predict_at) for request in requests]
        by_site = {site: self._by_layer(site).split(n_read) for site in self._plan.sites}
        if logits is not None and self._plan.has_foreign_hooks:
            logits = self._layout.pick_predicting(logits)[None]
        predictions = predict(requests, partial(self._logits_of, logits), self._logit_rows)
        tokens, logprobs, token_logits = (column.split(n_predicted) for column in predictions)
        return [
            Reading(
                {site: parts[row] for site, parts in by_site.items()}, tokens[row], logprobs[row], token_logits[row]
            )
            for row in range(len(requests))
        ]

    def _logits_of(self, computed: Tensor | None, rows: slice) -> Float[Tensor, "row vocab"]:
        if computed is not None:
            return computed[0, rows]
        assert self._normed is not None and self._model.logit_scale is not None
        return self._adapter.logits_from(self._normed[:, rows], self._model.logit_scale)[0]

    def _by_layer(self, site: str) -> Float[Tensor, "read layer ..."]:
        """Stack a site's activations on the processor. A hybrid model's layers without attention get NaN."""
        taken = [self._taken.get((site, layer)) for layer in self._plan.layers]
        template = next((activations for activations in taken if activations is not None), None)
        if template is None:
            template = torch.empty(len(self._layout.read_places), self._adapter.n_heads, self._layout.n_columns)
        layers = [
            torch.full_like(template, torch.nan) if activations is None else activations.to(template.device)
            for activations in taken
        ]
        stacked = torch.stack(layers, dim=1).cpu().float()
        if site not in ATTENTION_SITES and not stacked.isfinite().all():
            raise AnchorLensError(f"The model's {site} is not finite; try dtype float32 or bfloat16.")
        return stacked
