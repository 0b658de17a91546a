"""The gradient of the filters."""
