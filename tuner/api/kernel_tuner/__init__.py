"""Makes a task from the arguments of `tuner.tune_kernel`, which are those of Kernel Tuner."""
