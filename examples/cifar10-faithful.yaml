# Six fitted steps, with int8 in each layer of the denoiser that tolerates it.
runtime: onnx
apply:
  - {method: quantize, weights: int8, group_size: 64}
  - {method: sampler, solver: fitted, timesteps: [800, 660, 520, 380, 240, 120], seeds: 16}
