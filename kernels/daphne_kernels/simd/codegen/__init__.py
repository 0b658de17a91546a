"""The vocabulary that generators are written in, and the way from it to object code."""
