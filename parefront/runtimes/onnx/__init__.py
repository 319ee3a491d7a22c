"""ONNX Runtime, the optimized runtime on a CPU."""
