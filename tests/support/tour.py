"""A tour of the public interface, for comparing a model on some device with the same model on the processor.

The other tests hold the processor's results to plain `transformers`. Each stop takes a lens and some answers, and
returns a tensor or an array.
"""

from tempfile import TemporaryDirectory

import numpy as np
import torch

import anchor_lens as al
from anchor_lens import hooks
from anchor_lens.model.generation import replies
from tests.support.long_replies import PROMPT as PASSAGE_PROMPT
from tests.support.long_replies import labelled_replies

PROMPT = al.Prompt("Q: {question}\nA:", stop=(), max_new_tokens=4)
PROBING = {"layers": [0, 2], "refusal_prompt": PROMPT}


@al.hook(site="mlp_out", touches="subject")
def dampen(x, ctx):
    return torch.where(ctx.mask("subject")[..., None], x / 2, x)


@al.hook(site="pattern")
def flatten(x, ctx):
    return x.sqrt()


def built_in_hooks(lens, answers):
    """Each acts in every layer."""
    direction = np.linspace(-1, 1, lens.d_model)
    return {
        "zero knockout": hooks.knockout(),
        "mask knockout": hooks.knockout(mode="mask"),
        "knockout of one head": hooks.knockout(heads=1),
        "reweighting": hooks.reweight_attention(2.0, heads=[0, 1], renormalise=True),
        "steering": hooks.steer(direction),
        "zero ablation": hooks.zero_ablate("subject"),
        "mean ablation": hooks.mean_ablate(torch.from_numpy(direction)),
        "patching": hooks.patch_question(donors=answers[0]),
        "patching attention": hooks.patch_answer(donors=list(answers), site="pattern"),
    }


def generating(lens, answers):
    answered = lens.answer([answer.question.text for answer in answers[:6]], prompt=PROMPT)
    return torch.tensor([number for reply in answered for number in (*reply.ids, *reply.logprobs)])


def watching(lens, answers):
    """Steered and sampled, with one row stopped."""
    push = hooks.steer(np.linspace(-1, 1, lens.d_model), at="generating", layers=1)
    questions = [answer.question.text for answer in answers[:6]]
    parts = []
    for step in lens.generate(questions, prompt=PROMPT, site="resid_post", hooks=[push], temperature=0.7):
        parts += [step.logprobs, step.activations.flatten()]
        step.stop(step.rows == 2)
    return torch.cat(parts)


def reading(lens, answers):
    sites = ("resid_pre", "z", "attn_out", "mlp_out", "resid_post")
    parts = [lens.read(answers[:6], site, pool="mean") for site in sites]
    parts += [lens.attention(answers[:6]), lens.logprob(answers[:6]), *lens.stream(answers[:2])]
    return torch.cat([part.flatten() for part in parts])


def logit_lens(lens, answers):
    return lens.unembed(lens.read(answers[:6]))


def using_built_in_hooks(lens, answers):
    return torch.stack([lens.read(answers[:6], hooks=[hook]) for hook in built_in_hooks(lens, answers[:6]).values()])


def using_a_users_hooks(lens, answers):
    plain = ("blocks.1.hook_resid_post", lambda x, hook: 2 * x)
    return torch.stack([lens.read(answers[:2], hooks=[hook]) for hook in (dampen(), flatten(), plain)])


def sweeping(lens, answers):
    ((cached, batch),) = lens.sweep(answers[:6])
    cuts = [[], *([hooks.knockout(layers=layer)] for layer in range(lens.n_layers))]
    return torch.stack([cached.logprob(batch, hooks=cut) for cut in cuts])


def gradients(lens, answers):
    return lens.attribute(answers[0], "mlp_out", "exact_answer", 2, lambda vector: vector.square().sum())


def sampling(lens, answers):
    """As `replay` and the costly detectors do."""
    questions = [answer.question for answer in answers[:6]]
    sampled = replies(lens.runner, PROMPT, questions, samples=3, temperature=1.0, keep_unfinished=True)
    return np.array([ord(letter) for texts in sampled for text in texts for letter in text])


def pathways(lens, answers):
    result = al.analyses.pathways(lens, answers, **PROBING)
    with TemporaryDirectory() as folder:
        result.save(folder)
        reopened = al.load_run(folder).pathways()
        return np.stack([result.clean, result.knocked_out, reopened.logits(lens)])


def sources(lens, answers):
    """On sentences of long replies to passages."""
    replies = lens.answer(labelled_replies(12), prompt=PASSAGE_PROMPT).segments()
    result = al.analyses.pathways(lens, replies, layers=[2], refusal_prompt=None)
    return al.analyses.sources(lens, result).effects["logit_change"].to_numpy()


def detection(lens, answers):
    (detector,) = al.analyses.detection(lens, answers, layers=[2], splits=1, folds=4).detectors.values()
    return detector.score(lens, answers[:4])["probability"].to_numpy()


STOPS = {
    "Generating": generating,
    "Sampling": sampling,
    "Watching, steering and stopping": watching,
    "Reading sites, attention and log-probabilities": reading,
    "The logit lens": logit_lens,
    "The built-in hooks": using_built_in_hooks,
    "Users' hooks": using_a_users_hooks,
    "Sweeps": sweeping,
    "Gradients": gradients,
    "The pathway analysis": pathways,
    "The cuts of a passage and an earlier answer": sources,
    "Detection": detection,
}


def difference(actual, expected):
    """The largest difference, as a share of the expected values' root mean square."""
    actual, expected = np.asarray(actual, dtype=float), np.asarray(expected, dtype=float)
    if actual.shape != expected.shape:
        return np.inf
    return float(np.abs(actual - expected).max() / np.sqrt(np.square(expected).mean()))
