"""The explorer, a widget in which to filter, read and label rows."""
