"""The compiled kernels of `LatentTrait`. A component is one cluster of one run."""
