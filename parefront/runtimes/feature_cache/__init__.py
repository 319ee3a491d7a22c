"""Executing a feature cache, in torch or on a partitioned graph."""
