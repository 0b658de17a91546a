"""Norms and softmax: layers that go over each line of cells a few times."""
