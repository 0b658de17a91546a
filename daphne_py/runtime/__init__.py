"""The evaluator.

Each node of a checked tree becomes one Python closure that calls those of its children, so running
a script walks the tree without looking up a name or testing a node's class again.
"""
