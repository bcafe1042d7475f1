"""Shortcuts that never change a result. `shortcuts=False` turns them all off."""
