"""The run folder, and the temporary journal of a run that has no path."""
