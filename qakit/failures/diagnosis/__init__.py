"""The parts of `diagnose`: which rows are read, what the judge is shown, its notes, and the causes made of them."""
