"""From the graph to the text of a script and the tensors that it loads."""
