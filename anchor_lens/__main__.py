"""`python -m anchor_lens` is the `anchor-lens` command."""

from anchor_lens.cli import main

if __name__ == "__main__":
    main()
