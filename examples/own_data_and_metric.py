"""Score a variant on a file of prompts, with a custom metric.

On the command line, the metric is --metric examples/own_data_and_metric.py:same_answer.
"""

import sys
from pathlib import Path

import parefront


def same_answer(output: str, original: str) -> bool:
    return output == original


if __name__ == "__main__":
    model = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
    prompts_path = Path(__file__).with_name("prompts.csv")
    print(parefront.score(model, "int8", data=prompts_path, metric=same_answer, new_tokens=16))
