"""The mixer, a widget in which to weigh the components of a reward."""
