"""One file per patch. Files that start with an underscore hold what several patches share."""
