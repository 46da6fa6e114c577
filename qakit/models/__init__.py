"""Hosted, embedded and Python models behind one interface."""
