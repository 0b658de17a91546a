"""The builtins of neural networks, one module for each family."""
