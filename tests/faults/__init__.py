"""The fault run, as docs/fault-run.md describes it."""
