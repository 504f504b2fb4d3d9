"""`@tuner.autotune`: a program's kernels use the field's winners, and tune or record the rest."""
