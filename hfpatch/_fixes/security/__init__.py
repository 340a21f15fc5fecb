"""Keeps downloaded data from reaching outside its folder, or from running code.

`origins.py` says which data is guarded. With `strict-paths` that is local data too, which is opt-in since
jobs use absolute names and links in their own data on purpose. SECURITY.md says what is trusted.
"""
