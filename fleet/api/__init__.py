"""Tunes, submits, simulates and verifies in the caller's process.

The command line and `tuner.tune` both call these modules. `fleet --help` reads the constants
here, so this file imports nothing.
"""

DEFAULT_BUDGET = 100
MAX_BUDGET = 10**9
MAX_SEED = 2**63 - 1
