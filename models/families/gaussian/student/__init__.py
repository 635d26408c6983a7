"""The multivariate t distribution, as a Gaussian whose rows have latent precision weights."""
