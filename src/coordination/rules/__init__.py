"""Rules, their scores and the one decision step. `HelpRule` is exported by `coordination`."""
