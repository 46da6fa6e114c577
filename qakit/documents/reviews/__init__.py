"""Systematic reviews, in any format."""
