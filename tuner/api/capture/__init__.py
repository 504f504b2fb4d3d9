"""Makes a task from calls of a Python kernel, for `@tuner.autotune` and `tuner.tune`."""
