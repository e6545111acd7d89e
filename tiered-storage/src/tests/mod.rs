//! Tests of the whole crate, through its public interface, on a store that can be made to fail.

mod alterations;
mod budget;
mod cluster_simulation;
mod faulty;
mod followers;
mod history;
mod lifetime;
mod nodes;
mod offset_rules;
mod reading;
mod rig;
mod schedules;
mod simulation;
mod store_faults;
mod stream_bytes;
mod takeovers;
