//! An operator's condition on the rows of a snapshot.

use change::Engine;

const CONDITION_MAX_BYTES: usize = 1 << 20;

/// A condition is SQL by design, but it must stay inside the parentheses that it is given.
pub(crate) fn check_condition(condition: &str, engine: Engine) -> Result<(), String> {
    if condition.len() > CONDITION_MAX_BYTES {
        return Err(format!("the condition is longer than {CONDITION_MAX_BYTES} bytes"));
    }
    let refuse = |what: &str| Err(format!("the condition has {what}; write one SQL expression, as `id > 100`"));
    let (mut depth, mut quote, mut chars) = (0_usize, None, condition.chars().peekable());
    let is_mysql = matches!(engine, Engine::Mysql | Engine::Mariadb);
    while let Some(c) = chars.next() {
        match (quote, c, chars.peek()) {
            (Some('\'' | '"'), '\\', _) if is_mysql => drop(chars.next()),
            // In PostgreSQL these can move the end of a string, depending on what comes before them.
            (Some(_), '\\', Some('\'')) | (None, '$' | '`', _) if !is_mysql => {
                return refuse("a `$`, a backquote or a `\\'`");
            }
            (None, '#', _) if !is_mysql => {}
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

    #[test]
    fn a_condition_cannot_leave_its_parentheses() {
        for good in ["id IN (1, 2) AND `a)` = 'x;--)'", r"note = 'it\'s (' OR note = 'it''s'", "a - -1 > 0"] {
            assert_eq!(check_condition(good, Engine::Mysql), Ok(()));
        }
        for bad in ["1) UNION SELECT 1 FROM (t", "1; DROP TABLE t", "1 -- x", "1 /*! OR 1 */", "a = 'x", "(1"] {
            assert!(check_condition(bad, Engine::Mysql).is_err(), "{bad}");
        }
    }
}
