"""The drawing code behind qakit.plots."""
