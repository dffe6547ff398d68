"""A trial of `diagnose` on faults from public reports, and on healthy runs. See `main.py`."""
