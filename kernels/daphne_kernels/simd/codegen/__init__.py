"""The vocabulary that generators are written in."""
