# 4-bit weights in every block. The head, which is tied to the embedding, has 8-bit weights.
runtime: onnx
apply:
  - {method: smooth}
  - {method: quantize, target: "@head", weights: int8}
  - {method: quantize, target: ["@attention", "@mlp"], weights: int4, group_size: 32, rounding: gptq}
