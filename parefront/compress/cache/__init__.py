"""Feature caching across denoising steps."""
