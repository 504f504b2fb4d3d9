"""`qmatmul` beside ggml's own CPU kernels, on the matrices of real models."""
