"""A measure of your own, drawn by pathway with intervals. Run this file, or add it to any run:

anchor-lens run --experiments analyses/stream_length.py
"""

from jaxtyping import Float
from torch import Tensor

import anchor_lens as al


@al.experiment(label="Length of the residual stream", caption="How long the stream is at the exact answer.")
def stream_length(lens: al.Lens, result: al.analyses.PathwayResult) -> Float[Tensor, "example layer"]:
    return lens.read(result.examples, "resid_post").norm(dim=-1)


if __name__ == "__main__":
    lens = al.Lens.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    result = al.analyses.pathways(lens, lens.answer(al.load_questions("geography", limit=300)), refusal_prompt=None)
    found = stream_length(lens, result)
    print(found)
    al.figures.save(found, "runs/stream-length")
