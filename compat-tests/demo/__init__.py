"""What `scripts/demo` runs: a small shop, a gateway on its database, and the events."""
