"""The convolution and data gradient that skip their input's zeros."""
