"""The Python interface: `Searcher`, `Variants`, and the task that `tuner.tune` works on."""
