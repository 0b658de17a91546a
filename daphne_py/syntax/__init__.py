"""From script text to an immutable syntax tree. Lark stays inside this package."""
