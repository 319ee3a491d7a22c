"""Measure a recipe on a language model, save the variant, and load it again."""

import sys

from transformers import AutoTokenizer

import parefront

model = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
result = parefront.run_recipe(model, "int8", save="fast-model", samples=8, max_timing="3s")
print(result)

compressed_model = parefront.load("fast-model")
tokenizer = AutoTokenizer.from_pretrained(model)
token_ids = compressed_model.generate(**tokenizer("The tide", return_tensors="pt"), max_new_tokens=12)
print("Loaded:", tokenizer.decode(token_ids[0]))
