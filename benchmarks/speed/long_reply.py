"""What a long supplied reply costs, beside reading a prompt as long: `python benchmarks/speed/long_reply.py MODEL`.

With `--narrow`, the model is a random one 32 wide with MODEL's vocabulary, so that the logits are nearly all there is.
Each side runs in a process of its own, and its memory is its peak beyond what the loaded model held.
"""

import argparse
import multiprocessing
import tempfile

import transformers
from peak import time_and_memory

import anchor_lens as al

QUESTION = "Which capitals do you know?"


def measure(model: str, n_tokens: int, as_reply: bool) -> tuple[float, float]:
    lens = al.Lens.load(model, device="cpu")
    lens.answer([al.Question(QUESTION, "Lima", prediction="Lima")])
    facts = " ".join(f"{question.text} {question.gold[0]}." for question in al.load_questions("geography"))
    text = lens.tokenizer.decode(lens.tokenizer(facts, verbose=False).input_ids[:n_tokens])
    if as_reply:
        return time_and_memory(lambda: lens.answer([al.Question(QUESTION, "Lima", prediction=text)]))
    return time_and_memory(lambda: lens.read(lens.encode(text), at="prompt"))


def narrow_model(name: str, folder: str, n_tokens: int) -> str:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=2 * n_tokens, **sizes)
    for part in (transformers.LlamaForCausalLM(config), tokenizer):
        part.save_pretrained(folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--narrow", action="store_true")
    parser.add_argument("--tokens", type=int, nargs="+", default=[5000, 10000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = narrow_model(options.model, folder, max(options.tokens)) if options.narrow else options.model
        for n_tokens in options.tokens:
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                reply, prompt = (pool.apply(measure, (model, n_tokens, as_reply)) for as_reply in (True, False))
            print(
                f"{n_tokens} tokens: a reply takes {reply[0]:.1f} s and {reply[1]:.0f} MB, a prompt {prompt[0]:.1f} s "
                f"and {prompt[1]:.0f} MB; the memory is {reply[1] / prompt[1]:.2f} times as much",
                flush=True,
            )


if __name__ == "__main__":
    main()
