"""The executors of trials: this machine's devices, or a Dask cluster."""
