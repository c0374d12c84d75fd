"""A run: its settings, its folder on disk, its stages, and where they are executed."""
