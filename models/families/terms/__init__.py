"""What count models need on high-dimensional data such as documents by terms."""
