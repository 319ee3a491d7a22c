# Drop 20% of the blocks, then distil from the original for ten minutes.
runtime: onnx
apply:
  - {method: drop_blocks, ratio: 0.2}
  - {method: distil, budget: 10m}
