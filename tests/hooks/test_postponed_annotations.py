"""In this file every annotation is text until someone looks it up."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest
from jaxtyping import Float
from torch import Tensor

import anchor_lens as al

if TYPE_CHECKING:
    from anchor_lens import HookContext


def test_the_shape_is_still_checked(lens, answers):
    @al.hook(site="resid_post")
    def keep(x: Float[Tensor, "batch pos d_model"], ctx: HookContext):
        return x

    assert lens.read(answers, hooks=[keep]).equal(lens.read(answers, hooks=[al.hook(lambda x, ctx: x)]))
    with pytest.raises(al.AnchorLensError, match="against its annotation"):
        lens.read(answers, hooks=[keep(site="pattern")])


def test_an_annotation_that_cannot_be_looked_up_is_named():
    stream = Float[Tensor, "batch pos d_model"]

    def keep(x: stream, ctx):
        return x

    with pytest.warns(al.AnchorLensWarning, match="'keep' is not checked.*'stream'"):
        al.hook(keep)
