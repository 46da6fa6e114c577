"""The stages that run, grade, tag and reward tasks, and their cost estimate."""
