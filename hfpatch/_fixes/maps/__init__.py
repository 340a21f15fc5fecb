"""fast-maps: less work around the job's function in a `map` or a `filter`.

Stock's own loop still calls the function and writes the file. These steps give it the same objects sooner.
"""
