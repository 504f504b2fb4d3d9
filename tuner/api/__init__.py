"""What a Python program calls: `tuner.__all__` lists it."""
