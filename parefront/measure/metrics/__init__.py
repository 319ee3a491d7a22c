"""Quality metrics: one score per sample, paired with the original's."""
