"""Comparing pure maths, in a process of its own."""
