"""Where and why a model fails: failure modes, symptoms, patterns and diagnosed causes."""
