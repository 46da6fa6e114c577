"""The data sets of `load_example`, a file for each. Each has `RUNS`, the names of its runs, and `load(runs)`."""
