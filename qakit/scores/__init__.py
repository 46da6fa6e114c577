"""Scores with confidence intervals: summaries, comparisons, leaderboards and pass@k."""
