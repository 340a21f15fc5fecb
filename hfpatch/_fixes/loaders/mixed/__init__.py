"""mixed-json: JSON whose fields change type loads as it was written. It acts only once stock has failed.

See https://github.com/huggingface/datasets/issues/7322
"""
