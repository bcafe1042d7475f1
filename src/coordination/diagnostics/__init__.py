"""Judging confidence scores, and figures. `coordination` exports `diagnose`."""
