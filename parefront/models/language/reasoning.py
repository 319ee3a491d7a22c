"""Separating a reasoning model's answer from the reasoning before it."""

_DELIMITERS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}


def split_reasoning(prompt: str, output: str) -> tuple[bool, str]:
    """Return whether `output` starts with reasoning, and its answer. Unfinished reasoning has no answer.

    A chat template may open the reasoning itself, at the end of `prompt`.
    """
    for opening, closing in _DELIMITERS.items():
        if output.lstrip().startswith(opening) or prompt.rstrip().endswith(opening):
            return True, output.partition(closing)[2]
    return False, output
