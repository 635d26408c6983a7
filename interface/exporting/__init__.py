"""Tables for a paper: collected from results, and written as xlsx or LaTeX."""
