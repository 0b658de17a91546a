"""What scripts compute with: scalars, matrices, lists, their types and their printed form."""
