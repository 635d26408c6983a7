"""The mixture on functional principal component scores of `FunPCA`."""
