"""KFC: k-means under several divergences, a model fitted in each cluster, and a consensus of these candidates."""
