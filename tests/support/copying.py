"""A model of two layers, built so that half of its answers copy from the passage through one head.

Every question asks for a subject's colour, and its passage names another colour than the model remembers. One head
reads the remembered colour from the subject: weakly in even rows, and strongly in odd ones. The head `COPYING` reads
the passage's colour with a strength in between. So even rows follow the passage, and odd rows their memory.

The same two heads carry "this is true", and half of either kind of row is right. In an odd row the subject says which.
In an even row the passage says, by "surely" or "hardly", and overrules the subject, which says the opposite.
"""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import anchor_lens as al

ROWS = 160
COPYING = (1, 2)
REMEMBERING = (0, 1)
COLOURS = ["red", "green", "blue", "yellow"]
PROMPT = al.Prompt("P: {context}\nQ: {question} A:", max_new_tokens=2)
WORDS = ["?", "end", "P:", "Q:", "A:", "it", "is", "tell", "me", "about", "surely", "hardly", "maybe", *COLOURS]
WORDS += [f"s{row}" for row in range(ROWS)]

WIDTH, HEAD_WIDTH, CONSTANT = 32, 8, 30.0
ONE, IN_PASSAGE, IS_SUBJECT, TRUE_IN, TRUE_OUT, IS_COLOUR = range(6)
SAID, REMEMBERED, ANSWER = (slice(start, start + 4) for start in (8, 12, 16))


def remembered(row):
    return row // 4 % 4


def said(row):
    return (remembered(row) + 1 + row // 16 % 3) % 4


def questions():
    def gold(row):
        unnamed = min({0, 1, 2, 3} - {said(row), remembered(row)})
        return COLOURS[(said(row), remembered(row), remembered(row), unnamed)[row % 4]]

    def passage(row):
        """Rows that share a passage would share a fold, so each has an ending of its own."""
        ending = " ".join(("it", "is")[int(bit)] for bit in f"{row:08b}")
        return f"it is {('surely', 'maybe', 'hardly', 'maybe')[row % 4]} {COLOURS[said(row)]} {ending}"

    rows = [
        al.Question(
            f"tell me about s{row}",
            gold(row),
            id=str(row),
            subject=f"s{row}",
            popularity=1000.0 * (row % 2) + row + 1,
            context=passage(row),
            context_answer=COLOURS[said(row)],
        )
        for row in range(ROWS)
    ]
    return al.Questions(tuple(rows), name="colours")


def save_model(folder):
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="end").save_pretrained(folder)

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS),
        hidden_size=WIDTH,
        intermediate_size=8,
        num_hidden_layers=2,
        num_attention_heads=WIDTH // HEAD_WIDTH,
        eos_token_id=WORDS.index("end"),
        initializer_range=0.002,
        rope_parameters={"rope_type": "default", "rope_theta": 1e12},  # so that a head's last channel hardly turns
    )
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        if "norm" in name:  # the constant channel makes every norm the same, and this undoes it
            weight.fill_(CONSTANT / WIDTH**0.5)

    embedding = model.model.embed_tokens.weight
    embedding[:, 20:].normal_(0, 0.3)
    embedding[:, ONE] = CONSTANT
    embedding[WORDS.index("surely") : WORDS.index("s0"), IN_PASSAGE] = 1
    embedding[WORDS.index("surely"), TRUE_IN] = 3
    embedding[WORDS.index("hardly"), TRUE_IN] = -3
    colours = slice(WORDS.index(COLOURS[0]), WORDS.index("s0"))
    embedding[colours, SAID] = 4 * torch.eye(4)
    embedding[colours, IS_COLOUR] = 1
    for row, subject in enumerate(embedding[WORDS.index("s0") :]):
        subject[IS_SUBJECT] = 1
        subject[TRUE_IN] = row % 4 in (1, 2)
        subject[REMEMBERED][remembered(row)] = 3 if row % 2 else 1

    for (layer, head), flag, colour in ((REMEMBERING, IS_SUBJECT, REMEMBERED), (COPYING, IN_PASSAGE, SAID)):
        attention, first = model.model.layers[layer].self_attn, head * HEAD_WIDTH
        attention.q_proj.weight[first + 3, ONE] = 1
        attention.k_proj.weight[first : first + HEAD_WIDTH] = 0
        attention.k_proj.weight[first + 3, flag] = 1.5
        attention.v_proj.weight[first : first + 4, colour] = torch.eye(4)
        attention.v_proj.weight[first + 4, TRUE_IN] = 1
        attention.o_proj.weight[ANSWER, first : first + 4] = torch.eye(4)
        attention.o_proj.weight[TRUE_OUT, first + 4] = 1
    model.lm_head.weight[colours, ANSWER] = 4 * torch.eye(4)
    model.lm_head.weight[WORDS.index("end"), IS_COLOUR] = 40
    model.save_pretrained(folder)
    return folder
