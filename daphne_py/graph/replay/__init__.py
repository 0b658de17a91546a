"""Records a call of a user function, rewrites its graph, and runs it as native launches."""
