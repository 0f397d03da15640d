"""gnnpipe's networks as self-contained TorchScript and ONNX files.

The kernels' arithmetic is repeated here in the subset of torch that TorchScript compiles and ONNX can express.
TorchScript cannot read module-level constants, so numbers are written where they are used.
"""
