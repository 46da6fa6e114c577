"""Reading pure maths, and comparing it by value."""
