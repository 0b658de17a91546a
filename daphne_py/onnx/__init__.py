"""Turns an ONNX model into a DaphneDSL script and its weights."""
