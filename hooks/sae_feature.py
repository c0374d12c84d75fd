"""Remove one feature of a sparse autoencoder, beside a random feature that is as active.

The autoencoder is any object with `encode` and `decode`, such as one of SAELens's, on the model's device.

    removed, control = with_control(lens, answers, sae, feature=81, layer=12)
    result = al.analyses.pathways(lens, answers, hooks=[removed, control])
    al.analyses.compare(answers, lens.answer(questions, hooks=[removed]))
"""

import random

import torch

import anchor_lens as al


@al.hook(site="resid_post", touches=lambda at: at)
def remove_feature(x, ctx, sae, feature, at="generating"):
    # Only the feature's own part is taken away, so what the autoencoder fails to reconstruct stays. Each `decode` has
    # an `encode` of its own, since an autoencoder may keep its input's norm from the one to the other.
    with_feature = sae.decode(sae.encode(x))
    features = sae.encode(x).clone()
    features[..., feature] = 0
    return torch.where(ctx.mask(at)[..., None], x + sae.decode(features) - with_feature, x)


@torch.no_grad()
def with_control(lens, answers, sae, feature, layer, site="resid_post", at="generating", seed=0):
    """Make two hooks: for the feature, and for one of the five that are most nearly as active on `answers`."""
    streams = lens.stream(answers, site, at, layers=layer)
    activity = sum(sae.encode(stream.to(lens.device))[:, 0].sum(dim=0) for stream in streams)
    if not activity[feature] or activity.count_nonzero() < 2:
        raise al.AnchorLensError(f"Feature {feature}, or every other, is never active at {at} in these answers.")
    nearest = (activity - activity[feature]).abs().argsort().tolist()
    other = random.Random(seed).choice([each for each in nearest if each != feature and activity[each]][:5])
    names = {
        feature: f"Feature {feature} removed",
        other: f"Control: feature {other}, {activity[other] / activity[feature]:.0%} as active",
    }
    return [remove_feature(sae, each, at, site=site, layers=layer).named(name) for each, name in names.items()]
