"""Timing and scoring variants against the original."""
