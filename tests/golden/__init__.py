"""What release 31aa79b does, recorded through its public API. See README.md."""
