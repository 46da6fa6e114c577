"""The environments, served to trainers."""
