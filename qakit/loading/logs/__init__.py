"""The logs of other tools, a file for each."""
