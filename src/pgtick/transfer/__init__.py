"""Jobs as files, and imports from other schedulers."""
