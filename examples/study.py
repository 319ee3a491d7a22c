"""Search over a quantization scheme for each role, and save the fastest variant that keeps KL low."""

import sys

import parefront

model = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct"
quantization = {"method": "quantize", "per": "role", "weights": {"choice": ["int8", "int4"]}}
study = {"require": ["kl <= 0.02"], "recipe": {"runtime": "onnx", "apply": [quantization]}}
result = parefront.run_study(model, study, trials=4, out="runs/study", samples=8, max_timing="3s")
print(result.frame[["name", "status", "speedup", "kl"]])

if variant_name := parefront.save("runs/study", "fast-model"):
    print(variant_name, "is saved")
