"""Multiple-group models: mixing weights by group, and component parameters by group."""
