"""The node: fire, take, run, record, recover, prune and alert."""
