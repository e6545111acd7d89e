//! Tests of the whole crate, through its public interface, on a store that can be made to fail.

mod faulty;
mod offset_rules;
mod reading;
mod rig;
mod store_faults;
