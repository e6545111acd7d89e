"""A cluster under random faults, and a checker of what it did. See docs/design/guarantees.md."""
