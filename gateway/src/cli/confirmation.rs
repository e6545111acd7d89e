//! Asks before a change that cannot be undone.

use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::ensure;

/// Succeeds only if somebody at a terminal agrees to the effects.
pub(super) fn ask(effects: &str) -> anyhow::Result<()> {
    ensure!(stdin().is_terminal(), "{effects}\nnothing was changed; to agree to this, add --yes");
    write!(stderr(), "{effects}\nType yes to apply it: ")?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
    Ok(())
}
