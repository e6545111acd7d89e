//! Tests of the whole crate, through its public interface, on a store that can be made to fail.

mod alterations;
mod faulty;
mod history;
mod lifetime;
mod offset_rules;
mod reading;
mod rig;
mod simulation;
mod store_faults;
