"""fast-rows: shuffled, split or filtered data is read and written about as fast as Arrow allows.

Stock gathers the selected rows into a table that has one chunk for each row, and then works a chunk at a
time. That table stays as it is, since a job can see it. The code that uses it joins the chunks first.
"""
