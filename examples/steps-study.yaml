# parefront search google/ddpm-cifar10-32 --study examples/steps-study.yaml --budget 5m
objectives: [latency_s, psnr]
require: ["psnr >= 28"]
recipe:
  runtime: {choice: [eager, onnx]}
  apply:
    - {method: sampler, solver: {choice: [dpm++, fitted]}, steps: {range: [4, 20]}}
    - {method: cache, interval: {range: [2, 4]}, optional: true}
