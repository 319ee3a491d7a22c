"""Measure a recipe on a live pipeline, with methods as objects."""

import sys

from diffusers import DiffusionPipeline

import parefront
from parefront.compress import Cache, Sampler

pipeline = DiffusionPipeline.from_pretrained(sys.argv[1] if sys.argv[1:] else "google/ddpm-cifar10-32")
recipe = parefront.Recipe(apply=[Sampler(solver="dpm++", steps=12), Cache(interval=2, window=(0.5, 1))])
print(parefront.run_recipe(pipeline, recipe, samples=4, max_timing="1s"))

compressed_pipeline = parefront.apply_recipe(pipeline, recipe)
compressed_pipeline().images[0].save("sample.png")
