//! The parts of a client's connection: its login, its frames, the check of a request's lengths, and shared memory.

pub(crate) mod frame;
pub(crate) mod guard;
pub(crate) mod memory_budget;
pub(crate) mod pipeline;
pub(crate) mod session;
