"""The HIP backend: hiprtc builds a code object, and the HIP runtime launches it."""
