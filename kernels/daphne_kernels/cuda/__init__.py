"""The CUDA backend, on CuPy. Nothing here imports CuPy until the backend is asked for."""
