"""The OpenCL backend, through pyopencl. Only child processes import it."""

import os
import tempfile

# Caches would fill the person's home with every config. This one goes with the scratch folder.
os.environ |= {"PYOPENCL_NO_CACHE": "1", "POCL_CACHE_DIR": f"{tempfile.gettempdir()}/pocl"}
os.environ["CUDA_CACHE_DISABLE"] = "1"  # A cached build has no log, and so no statistics.
