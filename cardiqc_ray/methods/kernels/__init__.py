"""Hand-written vector kernels, and their compiler. Each has a library's equivalent, which runs where they can't.

LLVM compiles them as a worker starts.

Winograd's algorithm serves CPUs without bf16, and needs a quarter of the products. With PyTorch held to AVX2 it makes
a cine's steps 1.4 times as fast. The bilateral filter is within 1 grey level of OpenCV's, which is as fast for
diameters up to 3 and is used there.

OpenVINO 2026.5 and ONNX Runtime 1.32 aren't used: on one AVX2 core they were within 16% of batched PyTorch, and both
bring telemetry.
"""

from functools import cache


@cache
def can_compile() -> bool:
    """Whether LLVM loads, knows this processor, and may run what it compiles. Ask before importing a kernel."""
    try:
        from cardiqc_ray.methods.kernels.jit import check_compiler

        check_compiler()
    except (ImportError, OSError, RuntimeError):
        return False
    return True
