"""The CUDA backend: NVRTC builds a cubin, and the driver API launches it."""
