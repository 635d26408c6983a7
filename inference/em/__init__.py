"""EM and its classification, stochastic and fixed-point variants."""
