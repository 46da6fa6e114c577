"""The tuner, a widget in which to edit a judge's prompt."""
