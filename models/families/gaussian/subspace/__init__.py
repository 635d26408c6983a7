"""Gaussians with a low-dimensional subspace for each cluster: the model behind HDDC, FunHDDC and Funclust."""
