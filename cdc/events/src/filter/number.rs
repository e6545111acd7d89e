//! Decimal numbers of any size, compared exactly.

/// The fields are such that their order is the numbers'. `NaN` is above all others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Number {
    class: Class,
    /// The number is `0.digits` times ten to this. Negated for a negative number.
    exponent: i64,
    /// Without zeros at either end. For a negative number they are inverted, and end in a byte above them all.
    digits: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    MinusInfinity,
    Negative,
    Zero,
    Positive,
    Infinity,
    NotANumber,
}

impl Number {
    /// Reads `-12.50`, `.5e-3`, `Infinity` or `NaN`.
    pub fn parse(text: &str) -> Option<Self> {
        let is_negative = text.starts_with('-');
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        if unsigned.eq_ignore_ascii_case("infinity") {
            return Some(Self::of(if is_negative { Class::MinusInfinity } else { Class::Infinity }));
        } else if text.eq_ignore_ascii_case("nan") {
            return Some(Self::of(Class::NotANumber));
        }
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole, fraction].concat();
        let exponent = i64::from(exponent.parse::<i32>().ok()?);
        (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
            .then(|| Self::new(is_negative, &digits, exponent - fraction.len() as i64))
    }

    /// `unscaled` is an integer, as it is displayed.
    pub fn scaled(unscaled: &str, scale: i8) -> Self {
        Self::new(unscaled.starts_with('-'), unscaled.trim_start_matches('-'), -i64::from(scale))
    }

    fn of(class: Class) -> Self {
        Self { class, exponent: 0, digits: Vec::new() }
    }

    /// `digits` times ten to `power`.
    fn new(is_negative: bool, digits: &str, power: i64) -> Self {
        let digits = digits.trim_start_matches('0');
        let exponent = digits.len() as i64 + power;
        let digits = digits.trim_end_matches('0').bytes();
        match digits.len() {
            0 => Self::of(Class::Zero),
            _ if is_negative => {
                let digits = digits.map(|digit| !digit).chain([u8::MAX]).collect();
                Self { class: Class::Negative, exponent: -exponent, digits }
            }
            _ => Self { class: Class::Positive, exponent, digits: digits.collect() },
        }
    }

    /// The nearest double.
    pub fn to_float(&self) -> f64 {
        let spelled = |digits: String, exponent: i64| format!("0.{digits}e{exponent}").parse().unwrap_or(f64::NAN);
        match self.class {
            Class::MinusInfinity => f64::NEG_INFINITY,
            Class::Negative => {
                let digits = self.digits.iter().map(|digit| char::from(!digit)).filter(char::is_ascii_digit);
                -spelled(digits.collect(), -self.exponent)
            }
            Class::Zero => 0.0,
            Class::Positive => spelled(self.digits.iter().copied().map(char::from).collect(), self.exponent),
            Class::Infinity => f64::INFINITY,
            Class::NotANumber => f64::NAN,
        }
    }
}
