"""How a builtin is declared, and how a call finds its parameters."""
