"""Breaks the code that decides, one condition at a time, and reports what no test notices."""
