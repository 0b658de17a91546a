"""A step of an optimizer, in one pass over all parameters."""
