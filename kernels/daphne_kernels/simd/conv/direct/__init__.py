"""The convolution and data gradient that take every product."""
