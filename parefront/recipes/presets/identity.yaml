# No change at all: it shows the noise of the measurement.
- runtime: eager
