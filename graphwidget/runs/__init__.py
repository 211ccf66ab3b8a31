"""Recorded values: runs, their store, watchpoints, diagnosis and comparison."""
