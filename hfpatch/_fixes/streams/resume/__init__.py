"""stream-resume: a stream that is given a state goes on with the very next row.

Stock's nodes read ahead without saying so, miscount, and share their positions with other streams.
Each file here makes one of them keep this rule: whenever a node yields, its state says just what it has
yielded.
See https://github.com/huggingface/datasets/issues/8145
"""
