"""The search back ends."""
