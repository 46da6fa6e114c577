"""The layouts in which public benchmarks and users keep their tasks."""
