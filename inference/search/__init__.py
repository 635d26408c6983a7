"""The search for the global optimum: initialization, perturbation and restarts. `multistart` has an overview."""
