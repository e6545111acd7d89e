"""Runs Debezium connectors on the binary, and holds what they should emit."""
