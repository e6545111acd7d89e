//! Patterns of Java's `SimpleDateFormat`, in English and in UTC, as Connect uses them.

use std::fmt::Write;

use jiff::civil::DateTime;

const LETTERS: &str = "yMdHhmsSaEXZz";
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

#[derive(Clone, Debug)]
pub struct DatePattern(Vec<Token>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token {
    Literal(char),
    /// A letter, and how often it stands.
    Field(char, usize),
}

impl Token {
    fn is_number(self) -> bool {
        matches!(self, Self::Field('y' | 'd' | 'H' | 'h' | 'm' | 's' | 'S', _) | Self::Field('M', ..3))
    }
}

impl DatePattern {
    pub fn parse(pattern: &str) -> Result<Self, String> {
        let mut tokens = Vec::new();
        let mut is_quoted = false;
        let mut letters = pattern.chars().peekable();
        while let Some(letter) = letters.next() {
            match letter {
                '\'' if letters.next_if_eq(&letter).is_none() => is_quoted = !is_quoted,
                _ if is_quoted || !letter.is_ascii_alphabetic() => tokens.push(Token::Literal(letter)),
                _ if LETTERS.contains(letter) => {
                    tokens.push(Token::Field(letter, 1 + std::iter::from_fn(|| letters.next_if_eq(&letter)).count()));
                }
                _ => {
                    return Err(format!(
                        "a time's format takes the letters {LETTERS}; put `{letter}` in single quotes"
                    ));
                }
            }
        }
        Ok(Self(tokens))
    }

    pub fn format(&self, time: DateTime) -> String {
        let mut out = String::new();
        for token in &self.0 {
            let (letter, width) = match *token {
                Token::Literal(letter) => {
                    out.push(letter);
                    continue;
                }
                Token::Field(letter, width) => (letter, width),
            };
            let name = |names: &[&'static str], number: i8| {
                let name = names.get(usize::from(number.unsigned_abs()) - 1).copied().unwrap_or_default();
                if width > 3 { name } else { name.get(..3).unwrap_or(name) }
            };
            let number: i16 = match letter {
                'y' if width == 2 => time.year() % 100,
                'y' => time.year(),
                'M' => time.month().into(),
                'd' => time.day().into(),
                'H' => time.hour().into(),
                'h' => ((time.hour() + 11) % 12 + 1).into(),
                'm' => time.minute().into(),
                's' => time.second().into(),
                _ => time.millisecond(),
            };
            match letter {
                // Writing to memory cannot fail.
                _ if token.is_number() => drop(write!(out, "{number:0width$}")),
                'M' => out.push_str(name(&MONTHS, time.month())),
                'E' => out.push_str(name(&DAYS, time.weekday().to_monday_one_offset())),
                'a' => out.push_str(if time.hour() < 12 { "AM" } else { "PM" }),
                'X' => out.push('Z'),
                'Z' => out.push_str("+0000"),
                _ => out.push_str("UTC"),
            }
        }
        out
    }

    /// Milliseconds since 1970. As in Java, the rest of the text does not matter, and a field may overflow into the next.
    pub fn read(&self, mut text: &str) -> Option<i64> {
        let (mut year, mut month, mut millis) = (1970, 1, 0_i64);
        for (place, token) in self.0.iter().enumerate() {
            let (letter, width) = match *token {
                Token::Literal(letter) => {
                    text = text.strip_prefix(letter)?;
                    continue;
                }
                Token::Field(letter, width) => (letter, width),
            };
            if token.is_number() {
                let is_packed = self.0.get(place + 1).is_some_and(|next| next.is_number());
                let number = take_number(&mut text, if is_packed { width } else { 9 })?;
                match letter {
                    'y' if width == 2 && number < 100 => year = number + if number < 50 { 2000 } else { 1900 },
                    'y' => year = number,
                    'M' => month = number,
                    'd' => millis += (number - 1) * 86_400_000,
                    'H' => millis += number * 3_600_000,
                    'h' => millis += number % 12 * 3_600_000,
                    'm' => millis += number * 60_000,
                    's' => millis += number * 1000,
                    _ => millis += number,
                }
                continue;
            }
            let (word, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_alphabetic).count());
            text = rest;
            match letter {
                'M' => month = MONTHS.iter().position(|name| name.get(..3) == word.get(..3))? as i64 + 1,
                'a' => millis += i64::from(word.eq_ignore_ascii_case("PM")) * 43_200_000,
                'E' => {}
                _ => millis -= take_offset_ms(word, &mut text)?,
            }
        }
        let first = jiff::civil::Date::new(year.try_into().ok()?, month.try_into().ok()?, 1).ok()?;
        Some(first.duration_since(jiff::civil::date(1970, 1, 1)).as_secs() * 1000 + millis)
    }
}

fn take_number(text: &mut &str, digits_max: usize) -> Option<i64> {
    let (digits, rest) = text.split_at(text.bytes().take(digits_max.min(9)).take_while(u8::is_ascii_digit).count());
    *text = rest;
    digits.parse().ok()
}

/// `word` is what stands before any sign.
fn take_offset_ms(word: &str, text: &mut &str) -> Option<i64> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let Some(rest) = text.strip_prefix(['+', '-']) else { return ["Z", "UTC", "GMT"].contains(&word).then_some(0) };
    *text = rest;
    let hours = take_number(text, 2)?;
    *text = text.strip_prefix(':').unwrap_or(text);
    Some(sign * (hours * 60 + take_number(text, 2).unwrap_or(0)) * 60_000)
}
