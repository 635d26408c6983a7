"""Numerical solvers and samplers that several families share."""
