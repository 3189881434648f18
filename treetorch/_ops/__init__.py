"""The verbs, each flatten, operate on leaves, unflatten."""
