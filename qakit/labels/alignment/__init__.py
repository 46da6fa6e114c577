"""The parts of `align_judge`."""
