"""Faults of which `diagnose` must name the cause, and their healthy twins, for which it must name none."""
