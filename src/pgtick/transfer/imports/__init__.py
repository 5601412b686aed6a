"""Moving jobs in from other schedulers: a reader for each, one plan and one hand-over."""
