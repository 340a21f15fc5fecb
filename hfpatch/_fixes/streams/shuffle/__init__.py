"""stream-shuffle: a shuffled stream resumes exactly, and the shuffles that stock skips happen.

It is opt-in, since those shuffles change the order of the rows, and a resume reads some rows again.
See https://github.com/huggingface/datasets/issues/7901
"""
