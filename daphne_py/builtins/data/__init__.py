"""Data work: frames, joins, statistics, encodings and plots."""
