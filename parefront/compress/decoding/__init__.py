"""Methods that speed up text generation without changing its output."""
