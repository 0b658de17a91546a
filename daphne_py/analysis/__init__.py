"""`daphpy check`: finds shape and type errors without running a script.

It calls the real builtins on matrices that have a shape and a type but no cells, so that no rule
is written twice. Whatever would need a cell is unknown, and nothing is reported about the unknown.
"""
