"""The sources of `load_runs`: a run that qakit saved, a table of answers, another tool's log, a trainer's dump."""
