"""One decode loop for every in-process runtime, with speculative decoding and prefix reuse."""
