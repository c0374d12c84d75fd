"""What a TransformerLens user types out of habit."""

import pytest
import torch

import anchor_lens as al
from tests.support.oracle import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::anchor_lens.AnchorLensWarning")


@pytest.mark.parametrize(
    "name",
    [
        "blocks.1.hook_resid_post",
        "blocks.2.hook_in",
        "blocks.0.hook_mlp_out",
        "blocks.1.attn.hook_z",
        "blocks.1.mlp.hook_post",
        "blocks.1.mlp.hook_pre",
        "blocks.2.ln1.hook_out",
        "hook_embed",
    ],
)
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_hook_name_reads_what_run_with_cache_holds(zoo, family, name):
    lens, answers = zoo.lens(family), zoo.answers(family)[:2]
    read, streams = lens.read(answers, name), lens.stream(answers, name)
    for answer, vector, stream in zip(answers, read, streams, strict=True):
        with torch.no_grad():
            expected = lens.model.run_with_cache(torch.tensor([answer.ids]))[1][name][0].flatten(1)
        assert_close(stream, expected[:, None])
        assert_close(vector, expected[answer.spans["exact_answer"][-1], None])


def test_a_hook_takes_a_name_as_its_site_and_acts_on_any_hook_point_that_is_read(lens, answers):
    by_name = al.hooks.zero_ablate("subject", site="blocks.0.hook_resid_post")
    assert (by_name.site, by_name.layers) == ("resid_post", (0,))
    assert lens.read(answers, "blocks.1.ln1.hook_in", "subject", hooks=[by_name]).abs().max() == 0
    assert torch.equal(lens.read(answers, "hook_resid_post"), lens.read(answers, "resid_post"))


def test_mistakes_get_a_sentence(lens, answers):
    @al.hook
    def as_in_transformer_lens(x, hook):
        assert hook.name == f"blocks.{hook.layer}.hook_resid_post"
        return x * hook.layer()

    for call, message in (
        (lambda: lens.read(answers, hooks=[as_in_transformer_lens]), r"write ctx.layer, without brackets"),
        (lambda: lens.read(answers, "blocks.1.hook_resid_post", layers=2), "names layer 1"),
        (lambda: lens.read(answers, "blocks.1.attn.hook_result"), "read the site z"),
        (lambda: lens.read(answers, "blocks.9.hook_resid_post"), "There is no layer 9"),
        (lambda: lens.read(answers, "blocks.1.hook_resid_pots"), "nearest .* blocks.1.hook_resid_post"),
        (lambda: lens.read(answers, "blocks.1.attn.hook_pattern"), "use Lens.attention"),
        (lambda: al.analyses.pathways(lens, answers, site="blocks.1.hook_mlp_out"), "is the site 'mlp_out'"),
    ):
        with pytest.raises(al.AnchorLensError, match=message):
            call()
