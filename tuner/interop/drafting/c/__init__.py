"""Drafts a task from a source in C, C++, CUDA, HIP or OpenCL."""
