//! Text is compared as its collation's name says.
//!
//! Rules for single languages are not followed, and under those accents count, so that too little matches and not too
//! much.

use change::Column;
use events::comparison::{Collation, Folding};

/// Types that are stored as text, and that the server does not order as text.
const UNORDERED_TYPES: [&str; 3] = ["INET4", "INET6", "UUID"];
/// The collations of Unicode that are for no one language and ignore accents, without `nopad`.
const ACCENT_BLIND: [&str; 6] =
    ["0900_ai_ci", "uca1400_ai_ci", "unicode_ci", "unicode_520_ci", "general_ci", "general_mysql500_ci"];

pub(super) fn of(column: &Column) -> Collation {
    let collation = match column.collation.as_deref().and_then(|name| name.split_once('_')) {
        Some((charset, rules)) => Collation::new(folding(charset, rules))
            .ignoring_padding(!rules.contains("0900") && !rules.contains("nopad")),
        None => Collation::default(),
    };
    collation.unordered(UNORDERED_TYPES.contains(&column.type_name.as_str()))
}

fn folding(charset: &str, rules: &str) -> Folding {
    let is_unicode = charset.starts_with("utf") || charset == "ucs2";
    let ignores_accents = is_unicode && ACCENT_BLIND.contains(&rules.replace("nopad_", "").as_str());
    match rules.ends_with("_ci") {
        false => Folding::None,
        true if is_unicode && !rules.starts_with("general") => Folding::Unicode { ignores_accents },
        true => Folding::Capitals { ignores_accents },
    }
}
