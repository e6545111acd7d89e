//! An operator's condition on the rows of a snapshot.

const CONDITION_MAX_BYTES: usize = 1 << 20;
const AMBIGUOUS: &str = "a `$`, a backquote or a `\\'`";

/// How a database's SQL differs in what can hide a parenthesis.
#[derive(Clone, Copy)]
pub struct SqlQuoting {
    /// Whether a backslash escapes in every string. If not, it may in some, so `\'` is refused.
    pub has_backslash_escapes: bool,
    /// Whether backquotes enclose names. If not, they are refused.
    pub has_backquotes: bool,
    /// Whether `$` can open a string, and so is refused.
    pub has_dollar_quotes: bool,
    pub has_hash_comments: bool,
}

/// A condition is SQL by design, but it must stay inside the parentheses that it is given.
pub fn check_condition(condition: &str, quoting: SqlQuoting) -> Result<(), String> {
    if condition.len() > CONDITION_MAX_BYTES {
        return Err(format!("the condition is longer than {CONDITION_MAX_BYTES} bytes"));
    }
    let refuse = |what: &str| Err(format!("the condition has {what}; write one SQL expression, as `id > 100`"));
    let mut depth = 0_usize;
    let mut quote = None;
    let mut chars = condition.chars().peekable();
    while let Some(c) = chars.next() {
        match (quote, c, chars.peek()) {
            (Some('\'' | '"'), '\\', _) if quoting.has_backslash_escapes => drop(chars.next()),
            // These can move the end of a string, depending on what comes before them.
            (Some(_), '\\', Some('\'')) if !quoting.has_backslash_escapes => return refuse(AMBIGUOUS),
            (None, '$', _) if quoting.has_dollar_quotes => return refuse(AMBIGUOUS),
            (None, '`', _) if !quoting.has_backquotes => return refuse(AMBIGUOUS),
            (None, '#', _) if !quoting.has_hash_comments => {}
            (Some(open), _, _) => quote = (c != open).then_some(open),
            (None, '\'' | '"' | '`', _) => quote = Some(c),
            (None, '(', _) => depth += 1,
            (None, ')', _) if depth > 0 => depth -= 1,
            (None, ')', _) => return refuse("a `)` without its `(`"),
            (None, ';', _) => return refuse("a `;`"),
            (None, '#', _) | (None, '-', Some('-')) | (None, '/', Some('*')) => return refuse("a comment"),
            (None, _, _) => {}
        }
    }
    if depth > 0 || quote.is_some() { refuse("a quote or a `(` that is not closed") } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUOTING: SqlQuoting = SqlQuoting {
        has_backslash_escapes: true,
        has_backquotes: true,
        has_dollar_quotes: false,
        has_hash_comments: true,
    };

    #[test]
    fn a_condition_cannot_leave_its_parentheses() {
        for good in ["id IN (1, 2) AND `a)` = 'x;--)'", r"note = 'it\'s (' OR note = 'it''s'", "a - -1 > 0"] {
            assert_eq!(check_condition(good, QUOTING), Ok(()));
        }
        for bad in ["1) UNION SELECT 1 FROM (t", "1; DROP TABLE t", "1 -- x", "1 /*! OR 1 */", "a = 'x", "(1"] {
            assert!(check_condition(bad, QUOTING).is_err(), "{bad}");
        }
    }
}
