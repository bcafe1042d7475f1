"""Candidates, validation and selection. `coordination` exports the public names."""
