"""The agent loop, its tools, and how an episode ended."""
