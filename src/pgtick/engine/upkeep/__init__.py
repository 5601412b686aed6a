"""What a node does beside running jobs: pruning, alerts, health and metrics."""
