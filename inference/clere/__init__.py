"""Clusterwise effect regression (CLERE): linear regression whose coefficients follow a mixture of normals."""
