"""Runs a model on many examples at once, and gives what a plain pass on each would give.

From the top down:

- `workspace` takes a shard's reads and generation, `planning` checks their hooks, and `decoding` writes replies.
- `bounded` keeps the work within the free memory, and `engines` splits the work into passes.
- `forward` runs one pass, with `hooking` for its hooks and `predictions` for its logits.
- `layout` and `packing` place a pass's tokens in tensors, and `token_tree` keeps keys and values between passes.
- `call` calls the model once, through one of the `adapters`.

`selfcheck` decides which of these shortcuts a model can take, and records that as a `CheckedModel`.
"""
