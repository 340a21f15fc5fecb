"""An image of one channel keeps values that do not fit in a byte, as those of depth maps and masks.

Before 2.9 stock casts each array to bytes, so 300 becomes 44 and 0.5 becomes 0. It also saves every image in
memory as PNG, which clips large integers and cannot hold floats or CMYK. Only such images become TIFF.
"""

from __future__ import annotations

import io
from typing import Any

import numpy

from hfpatch import _decisions
from hfpatch._engine.call import Call


def _as_tiff(image: Any) -> bytes:
    _decisions.fired("exact-values", "it kept the values of an image")
    image.save(buffer := io.BytesIO(), format="TIFF")
    return buffer.getvalue()


def _say(change: str) -> None:
    _decisions.corrected(
        "exact-values", "it kept the values of an image", "encoding", change, _decisions.SAME_NAME, "an image"
    )


def _exceeds_bytes(value: object) -> bool:
    if not isinstance(value, numpy.ndarray) or value.ndim != 2 or value.dtype.kind not in "iuf":
        return False
    return (
        value.dtype != "uint8" and not ((value >= 0) & (value <= 255) & (value == numpy.floor(value))).all()
    )


def _is_clipped(image: Any) -> bool:
    is_deep = image.format is None and image.mode == "I"
    return is_deep and not all(0 <= end < 2**16 for end in image.getextrema() or ())


def look(call: Call) -> None:
    image = call.get("image")
    if _exceeds_bytes(call.get("value")) or (image is not None and _is_clipped(image)):
        change = "its values are kept, where stock cuts them to 8 or 16 bits"
        _decisions.foresee("exact-values", "encoding", change, "an image", is_certain=False)


def encode(call: Call) -> object:
    value = call.get("value")
    if not _exceeds_bytes(value):
        return call()
    import PIL.Image

    _say(f"its values from {value.min()} to {value.max()} are kept, where stock casts them to bytes")
    pixels = value.astype("float32" if value.dtype.kind == "f" else "int32")
    return {"path": None, "bytes": _as_tiff(PIL.Image.fromarray(pixels))}


def to_bytes(call: Call) -> object:
    image = call.get("image")
    if image.format is not None or image.mode not in ("F", "CMYK", "I"):
        return call()
    if _is_clipped(image):
        _say(f"its values within {image.getextrema()} are kept, where stock clips them to 16 bits")
    elif image.mode == "I":  # Stock fails on the other modes.
        return call()
    return _as_tiff(image)
