"""Quantization of weights, activations and the KV cache."""
