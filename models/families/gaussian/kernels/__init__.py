"""The compiled kernels of Gaussian models. A component is one cluster of one run."""
