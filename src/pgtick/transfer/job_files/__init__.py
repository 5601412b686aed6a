"""Jobs as files: `pgtick export` and `pgtick apply`."""
