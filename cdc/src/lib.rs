//! Reads database logs as typed changes, and renders them as Debezium's events.
