"""The parts of a diff: outlines of both graphs, their matching, and what it shows."""
