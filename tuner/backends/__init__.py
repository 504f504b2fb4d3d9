"""The backends, by the name of their table in a task file, in the order that a box prefers."""

from tuner.backends.base import Backend

COMMAND = "command"
# It builds and runs nothing, and no task file names it: see `tuner.interop.replay`.
RECORDED = "recorded"

_GPU_STATISTICS = "threads", "shared_bytes", "registers", "spills", "local_bytes", "occupancy"

BACKENDS = {
    "c": Backend(
        compiler="tuner.backends.c.compiler:CCompiler",
        runtime="tuner.backends.c.runtime:CRuntime",
        statistics=("local_bytes", "registers", "spills"),
    ),
    "cuda": Backend(
        compiler="tuner.backends.cuda.compiler:CudaCompiler",
        runtime="tuner.backends.cuda.driver:open_runtime",
        statistics=_GPU_STATISTICS,
        survey="tuner.backends.cuda.driver:survey",
        module="cuda.bindings",
        driver="NVIDIA's driver",
    ),
    "hip": Backend(
        compiler="tuner.backends.hip.compiler:HipCompiler",
        runtime="tuner.backends.hip.driver:open_runtime",
        statistics=_GPU_STATISTICS,
        survey="tuner.backends.hip.driver:survey",
        driver="ROCm 6 or newer (set ROCM_PATH if it is not in /opt/rocm)",
    ),
    "opencl": Backend(
        compiler="tuner.backends.opencl.compiler:OpenClCompiler",
        runtime="tuner.backends.opencl.runtime:OpenClRuntime",
        statistics=_GPU_STATISTICS,
        survey="tuner.backends.opencl.devices:survey",
        module="pyopencl",
        driver="your GPU's OpenCL driver, or pocl-opencl-icd for the CPU",
        max_builders=4,
        builds_at_launch=True,
    ),
    "wgpu": Backend(
        compiler="tuner.backends.wgpu.compiler:WgpuCompiler",
        runtime="tuner.backends.wgpu.runtime:WgpuRuntime",
        statistics=_GPU_STATISTICS,
        survey="tuner.backends.wgpu.adapters:survey",
        module="wgpu",
        driver="your GPU's Vulkan driver, such as mesa-vulkan-drivers",
        max_builders=4,
        builds_at_launch=True,
    ),
    COMMAND: Backend(
        compiler="tuner.backends.command.compiler:CommandCompiler", runtime="", kept_builds=32
    ),
}

GPU_BACKENDS = tuple(name for name, backend in BACKENDS.items() if backend.survey)
PORTABLE = "opencl", "wgpu"
"""These reach any vendor's GPU, and also devices that are made of software."""
