"""The language and diffusion workloads: loading, inputs, architectures and module selection."""
