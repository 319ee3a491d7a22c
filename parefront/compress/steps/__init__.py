"""Step reduction: fewer calls of the denoiser."""
