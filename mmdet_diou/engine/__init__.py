"""One run: a config in, checkpoints and scores out."""
