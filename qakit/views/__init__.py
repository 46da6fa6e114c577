"""The report, the widgets and the terminal's tables."""
