"""Vector kernels for the bilateral filter and CLAHE, which LLVM compiles as a worker starts.

Where they can't be compiled, OpenCV's equivalents run instead.

The bilateral filter is within 1 grey level of OpenCV's, which is as fast for diameters up to 3 and is used there.
Convolutions are left to PyTorch: Winograd's algorithm makes the whole command under 1.2 times as fast with AVX2.

OpenVINO 2026.5 and ONNX Runtime 1.32 aren't used: on one AVX2 core they were within 16% of batched PyTorch, and both
bring telemetry.
"""

from functools import cache


@cache
def can_compile() -> bool:
    """Return whether LLVM loads, knows this processor, and may run what it compiles. Ask before importing a kernel."""
    try:
        from cardiqc_ray.methods.kernels.jit import check_compiler

        check_compiler()
    except (ImportError, OSError, RuntimeError):
        return False
    return True
