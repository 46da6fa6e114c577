"""The functions that load, run, grade and reward."""
