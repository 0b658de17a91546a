"""Native code for hot loops and for large cell-wise expressions.

The evaluator stays the definition of the language. Types come from running the real operators on
matrices that record operations, and errors from letting the evaluator repeat what failed.
"""
