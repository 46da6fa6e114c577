"""All that knows what an earlier release stored. Each migration runs once, as the data is opened."""
