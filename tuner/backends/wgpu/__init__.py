"""The wgpu backend: WGSL or SPIR-V on Vulkan and Metal. Argument `i` is binding `i` of group 0."""
