"""A saved variant: its weights, a manifest of what changed, the recipe and a model card.

If the variant is still a standard model, the directory is the one that transformers or diffusers would write.
Otherwise it holds the original's configs, and the weights in the runtime's layout.
"""
