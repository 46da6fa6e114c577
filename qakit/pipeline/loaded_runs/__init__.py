"""The sources of `load_runs`: a run that qakit saved, a table of answers, and another tool's log."""
