"""The graph of DaphneDSL calls that a model becomes. What is known is folded as it is built."""
