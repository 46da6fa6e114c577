"""What the releases promise, recorded through the public API. See README.md."""
