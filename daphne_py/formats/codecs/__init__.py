"""The binary formats of matrices and frames, and Matrix Market."""
