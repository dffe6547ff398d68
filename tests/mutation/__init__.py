"""The mutation suite: faults are planted in healthy models, and each check that claims to cover one must not pass it.

`docs/trust.md` has the method and the counts. `tests/mutation/run` sets up the exporters, and starts it.
"""
