# The first of these that the model and the device support.
- runtime: onnx
  apply: [{method: smooth}, {method: quantize, weights: int8, group_size: 64}]
- runtime: onnx
  apply: [{method: quantize, weights: int8}]
- runtime: compile
  apply: [{method: smooth}, {method: quantize, weights: int8}]
- runtime: compile
  apply: [{method: quantize, weights: int8}]
- runtime: eager
  apply: [{method: quantize, weights: int8}]
