"""Bootstrap intervals and tests, goodness of fit, and local identification."""
