"""Pruning of blocks, heads, channels, tokens and single weights."""
