"""Whether a grader can be trusted: labels, queues, agreement, probes and aligned judges."""
