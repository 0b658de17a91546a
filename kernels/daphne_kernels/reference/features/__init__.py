"""The layers on features and tokens, activations and losses, each with its gradient rule.

The GPU runs most of these kernels as they are, so they use only what CuPy has too. One that makes
an array from nothing takes the array module as `xp`.
"""
