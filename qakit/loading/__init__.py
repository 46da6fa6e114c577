"""Loading tasks and runs: users' files, public examples, and other tools' logs."""
