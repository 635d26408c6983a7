"""Growth mixtures: a Gaussian linear mixed model in each cluster."""
