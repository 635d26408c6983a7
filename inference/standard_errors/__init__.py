"""Standard errors from the information matrix, and Wald tests."""
