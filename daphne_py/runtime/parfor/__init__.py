"""`parfor`: a loop that starts as `for`, and may hand its remaining passes to other processes."""
