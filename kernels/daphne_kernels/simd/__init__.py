"""Vector kernels generated through llvmlite for the processor they run on."""
