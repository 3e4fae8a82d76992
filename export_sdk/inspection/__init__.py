"""What `inspect`, `run`, `compare` and `doctor` look at."""
