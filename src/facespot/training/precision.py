"""Mixed precision for training."""

from contextlib import AbstractContextManager

import torch


def get_autocast_dtype(device: torch.device) -> torch.dtype | None:
    """Return bfloat16 if `device` supports it natively, else None: emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if is_native else None


def use_autocast(device: torch.device, dtype: torch.dtype | None) -> AbstractContextManager[None]:
    """Return an autocast context for a `dtype` from `get_autocast_dtype`. A CUDA graph cannot use autocast's cache."""
    return torch.autocast(device.type, dtype, enabled=dtype is not None, cache_enabled=False)
