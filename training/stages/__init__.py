"""One module for each stage of the training recipe."""
