"""What `tune` works on: the versions of a judge's prompt, their verdicts, and where they are saved."""
