"""A metric: `--metric length_ratio`."""


def compute_length_ratio(output: str, original: str) -> float:
    """Return the length of the shorter answer over that of the longer one."""
    shorter_length, longer_length = sorted([len(output), len(original)])
    return shorter_length / longer_length if longer_length else 1
