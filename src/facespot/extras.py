"""The extras that provide the modules which the base installation lacks."""

_MODULES_BY_EXTRA = {
    "video": ("av",),
    "heic": ("pillow_heif",),
    "parquet": ("pyarrow",),
    "ray": ("ray",),
    "review": ("starlette", "uvicorn", "pydantic", "filelock"),
    "train": ("torch", "safetensors", "huggingface_hub", "yaml"),
    "eval": ("scipy", "matplotlib", "cv2", "onnx"),
}


def format_install_hint(error: ModuleNotFoundError) -> str:
    """Return the command that installs the missing module. Raises `error` again if no extra provides it."""
    for extra, modules in _MODULES_BY_EXTRA.items():
        if (error.name or "").split(".")[0] in modules:
            return f'this needs the {extra} extra. In a clone of facespot, run: pip install ".[{extra}]"'
    raise error
