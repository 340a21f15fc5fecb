"""newer-torchvision: the torch, numpy, JAX and TensorFlow formats work beside torchvision 0.26.

From 3.4 they import `torchvision.io.VideoReader` to ask whether a value is one, and torchvision has
dropped it. `datasets` gets a class of which nothing is an instance. Videos still cannot be decoded.
See https://github.com/huggingface/datasets/issues/8085
"""


class VideoReader:
    def __new__(cls, *args: object, **kwargs: object) -> "VideoReader":
        raise ImportError(
            "This torchvision has no VideoReader, so this datasets cannot decode videos. "
            "Use torchvision 0.25 or older, or cast the column to Video(decode=False)."
        )
