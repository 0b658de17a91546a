"""The DaphneDSL grammar, shipped as package data."""
