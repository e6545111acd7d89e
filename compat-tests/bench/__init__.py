"""What `scripts/bench` runs. docs/reference/performance.md describes each workload."""
