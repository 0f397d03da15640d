"""gnnpipe's networks as self-contained TorchScript and ONNX files.

What the kernels compute is written again here, in the part of torch that TorchScript compiles and ONNX can express.
TorchScript sees no module-level numbers, so constants stand in the code.
"""
