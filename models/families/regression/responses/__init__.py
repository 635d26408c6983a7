"""The distributions of a response given its linear predictors."""
