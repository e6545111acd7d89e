//! A line's position, as `17@/var/log/app.log:1024`: its file's number and path, and its offset there.
//!
//! A path alone would name another file after each rotation. A user may leave the number out, for the newest.

use std::fmt;

use capture::PositionSyntax;

pub(crate) const SYNTAX: PositionSyntax = PositionSyntax {
    split,
    names_stream,
    expected: "a position is a path and a byte offset, as `/var/log/app.log:1024`. For an earlier file of that name, put \
               its number first, as `17@/var/log/app.log:1024`",
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Position<'a> {
    pub number: Option<u64>,
    pub path: &'a str,
    pub offset: u64,
}

impl<'a> Position<'a> {
    pub fn new(number: u64, path: &'a str, offset: u64) -> Self {
        Self { number: Some(number), path, offset }
    }

    pub fn parse(text: &'a str) -> Option<Self> {
        let (file, offset) = text.rsplit_once(':')?;
        let (number, path) = match file.starts_with('/') {
            true => (None, file),
            false => file.split_once('@').and_then(|(number, path)| Some((Some(number.parse().ok()?), path)))?,
        };
        path.starts_with('/').then_some(Self { number, path, offset: offset.parse().ok()? })
    }
}

impl fmt::Display for Position<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.map_or(Ok(()), |number| write!(f, "{number}@"))?;
        write!(f, "{}:{}", self.path, self.offset)
    }
}

fn split(text: &str) -> Option<(&str, u64)> {
    Some((text.rsplit_once(':')?.0, Position::parse(text)?.offset))
}

fn names_stream(asked: &str, stored: &str) -> bool {
    asked == stored || stored.split_once('@').is_some_and(|(_, path)| path == asked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_hold_the_characters_that_part_a_position() {
        for text in ["7@/logs/a@b:1.log:12", "/logs/7@b:1.log:12"] {
            let position = Position::parse(text).unwrap();
            assert_eq!((position.to_string().as_str(), position.offset), (text, 12));
        }
        for bad in ["", "a.log:1", "/a.log", "/a.log:-1", "x@/a.log:1", "7@a.log:1"] {
            assert_eq!(Position::parse(bad), None, "{bad}");
        }
    }
}
