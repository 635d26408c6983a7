"""Distal outcomes and covariates of a fitted mixture, corrected for classification error."""
