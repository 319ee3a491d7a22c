# 8-bit weights in all layers, and speculative decoding with draft tokens from prompt lookup.
runtime: onnx
apply:
  - {method: smooth}
  - {method: quantize, weights: int8, group_size: 64}
  - {method: speculate}
