"""ranks-help, which joins the shards of a `map` to the ranks that main-first holds."""
