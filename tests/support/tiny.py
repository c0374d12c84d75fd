"""Tiny random models of the supported families, saved as folders, and questions to put to them."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import anchor_lens as al
from anchor_lens.data.prompts import PROMPTS
from anchor_lens.data.readers import load_questions

END, START = "<|end|>", "<|start|>"
CHAT_TEMPLATE = (
    "{{ bos_token }}Today is {{ strftime_now('%d %b %Y') }}.\n"
    "{% for message in messages %}{{ message.role }}: {{ message.content | trim }}{{ eos_token }}\n{% endfor %}"
    "assistant:\n{% if not enable_thinking %}<think>\n\n</think>\n\n{% endif %}"
)
COMMON = {"vocab_size": 700, "bos_token_id": 1, "eos_token_id": 0, "initializer_range": 0.15}
SIZES = {
    **COMMON,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
}
GROUPED = {**SIZES, "num_key_value_heads": 2}
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
# The limit lies among the test prompts' lengths, so both sets of frequencies are used.
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 500.0,
    "factor": 4.0,
    "short_factor": [1.0, 1.1, 1.2, 1.3],
    "long_factor": [2.0, 3.0, 4.0, 5.0],
    "original_max_position_embeddings": 68,
}
CONFIGS = {
    "gpt2": lambda: transformers.GPT2Config(**COMMON, n_embd=32, n_layer=3, n_head=4, n_positions=256),
    "neox": lambda: transformers.GPTNeoXConfig(**SIZES),
    "llama": lambda: transformers.LlamaConfig(**GROUPED, rope_parameters=dict(LLAMA_3_ROPE)),
    "longrope": lambda: transformers.LlamaConfig(**GROUPED, rope_parameters=dict(LONG_ROPE)),
    "mistral": lambda: transformers.MistralConfig(**GROUPED, sliding_window=12),
    "qwen3": lambda: transformers.Qwen3Config(
        **GROUPED, head_dim=16, use_sliding_window=True, sliding_window=12, max_window_layers=2
    ),
}


@cache
def geography(limit):
    return load_questions("geography", limit=limit)  # not through `al`, where a test may have put a stand-in


def train_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    text = [PROMPTS[name].template for name in ("few-shot", "refusal")] * 20
    text += [f"{q.text} {q.gold[0]}" for q in geography(300)]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=COMMON["vocab_size"], special_tokens=[END, START], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(text, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=END, pad_token=END, bos_token=START, chat_template=CHAT_TEMPLATE
    )


def save_model(config, tokenizer, folder, seed=0, kind=transformers.AutoModelForCausalLM):
    torch.manual_seed(seed)
    model = kind.from_config(config)
    for name, weight in model.named_parameters():
        if weight.ndim == 1:  # norms start as ones and biases as zeros, which would hide a skipped one
            weight.data.normal_(0.0 if "bias" in name else 1.0, 0.2)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_adapter(base, folder, **options):
    """A LoRA adapter with random weights, so that it changes the model."""
    import peft

    torch.manual_seed(0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False, **options)
    peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(folder)
    return folder


def answered_rows(count):
    """Geography questions with answers supplied, half of them right: a random model has none of its own."""
    return [
        {
            "id": q.id,
            "question": q.text,
            "answers": list(q.gold),
            "subject": q.subject,
            "relation": q.relation,
            "popularity": q.popularity,
            "prediction": q.gold[0] if row % 2 else ("Narnia", "Atlantis", "Mordor")[row % 3],
        }
        for row, q in enumerate(geography(count))
    ]


def answered_questions(count):
    return al.load_questions(answered_rows(count), name="places")
