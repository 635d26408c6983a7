"""The reduced-rank mixed-effects model of `SparseCurves`."""
