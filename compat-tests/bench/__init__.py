"""What `scripts/bench` runs. docs/performance.md describes each workload."""
