"""Windows that slide over images with channels last: depthwise layers and pooling."""
