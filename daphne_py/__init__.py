"""An interpreter for DaphneDSL."""

__version__ = "0.1.0"
