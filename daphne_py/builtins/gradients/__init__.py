"""`grad`: a tape of the operations that a function applies, and the pass back along it."""
