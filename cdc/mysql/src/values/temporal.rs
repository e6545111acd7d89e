//! Dates and times, in each form that a server stores them.
//!
//! No time zone is involved: the log holds a `TIMESTAMP` as seconds since the epoch, and snapshots select in UTC.

use std::io::Write;

use change::RowBuilder;

use super::input::{big_endian, little_endian, signed_little_endian};

pub const MAX_FRACTION_DIGITS: u8 = 6;
const MICROS_PER_SECOND: i64 = 1_000_000;
const SECONDS_PER_DAY: i64 = 86_400;
/// One second more than the longest `TIME`, 838:59:59.
const TIME_RANGE_SECONDS: i64 = 839 * 3600;

/// How a `TIME`, `DATETIME` or `TIMESTAMP` column is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// Since MySQL 5.6: big-endian bit fields, then one byte for every two digits of the fraction.
    Packed { digits: u8 },
    /// Before that: a little-endian number, and no fraction.
    Old,
    /// MariaDB 5.3's form for fractions: a big-endian count of the column's smallest unit.
    Scaled { digits: u8 },
}

impl Storage {
    pub fn digits(self) -> u8 {
        match self {
            Self::Packed { digits } | Self::Scaled { digits } => digits.min(MAX_FRACTION_DIGITS),
            Self::Old => 0,
        }
    }

    fn fraction_bytes(self) -> usize {
        self.digits().div_ceil(2).into()
    }

    /// The microseconds in one unit of the stored fraction.
    #[inline]
    fn unit_micros(self) -> i64 {
        let digits = if let Self::Packed { .. } = self { self.digits().next_multiple_of(2) } else { self.digits() };
        [1_000_000, 100_000, 10_000, 1_000, 100, 10, 1][usize::from(digits)]
    }

    pub fn time_bytes(self) -> usize {
        match self {
            Self::Scaled { .. } => [3, 4, 4, 5, 5, 5, 6][usize::from(self.digits())],
            _ => 3 + self.fraction_bytes(),
        }
    }

    pub fn datetime_bytes(self) -> usize {
        match self {
            Self::Packed { .. } => 5 + self.fraction_bytes(),
            Self::Old => 8,
            Self::Scaled { .. } => [5, 6, 6, 7, 7, 7, 8][usize::from(self.digits())],
        }
    }

    pub fn timestamp_bytes(self) -> usize {
        4 + self.fraction_bytes()
    }

    /// A `TIME` as microseconds. `bytes` has [`Self::time_bytes`].
    #[inline]
    pub fn time(self, bytes: &[u8]) -> i64 {
        match self {
            Self::Packed { .. } => {
                // The whole value, fraction included, is one number with a bias: so -0.25 s keeps its sign.
                let fraction_bits = 8 * self.fraction_bytes();
                let signed = big_endian(bytes).cast_signed() - (0x80_0000 << fraction_bits);
                let clock = signed.abs() >> fraction_bits;
                let fraction = signed.abs() & ((1 << fraction_bits) - 1);
                signed.signum() * clock_micros(clock >> 12, clock >> 6 & 63, clock & 63, fraction * self.unit_micros())
            }
            Self::Old => {
                let digits = signed_little_endian(bytes);
                clock_micros(digits / 10_000, digits / 100 % 100, digits % 100, 0)
            }
            Self::Scaled { .. } => {
                big_endian(bytes).cast_signed() * self.unit_micros() - TIME_RANGE_SECONDS * MICROS_PER_SECOND
            }
        }
    }

    /// `bytes` has [`Self::datetime_bytes`].
    #[inline]
    pub fn datetime(self, bytes: &[u8]) -> Civil {
        match self {
            Self::Packed { .. } => {
                let (whole, fraction) = bytes.split_at(bytes.len().min(5));
                let micros = big_endian(fraction) * self.unit_micros().cast_unsigned();
                Civil::from_bit_fields(big_endian(whole) & !(1 << 39), micros)
            }
            Self::Old => Civil::from_places(little_endian(bytes), [100; 5], 0),
            Self::Scaled { .. } => {
                let micros = big_endian(bytes).saturating_mul(self.unit_micros().cast_unsigned());
                Civil::from_places(micros / 1_000_000, [60, 60, 24, 32, 13], micros % 1_000_000)
            }
        }
    }

    /// A `TIMESTAMP` as microseconds since the epoch. The seconds have no sign, so they reach the year 2106.
    #[inline]
    pub fn timestamp(self, bytes: &[u8]) -> i64 {
        let (whole, fraction) = bytes.split_at(bytes.len().min(4));
        let seconds = if self == Self::Old { little_endian(whole) } else { big_endian(whole) };
        seconds.cast_signed() * MICROS_PER_SECOND + big_endian(fraction).cast_signed() * self.unit_micros()
    }
}

#[inline]
pub fn clock_micros(hours: i64, minutes: i64, seconds: i64, micros: i64) -> i64 {
    ((hours * 60 + minutes) * 60 + seconds) * MICROS_PER_SECOND + micros
}

/// A date and time as the server holds it, which need not be in any calendar.
#[derive(Clone, Copy, Debug, Default)]
pub struct Civil {
    pub year: u16,
    pub month: u8,
    pub day: u8,
    pub hour: u16,
    pub minute: u8,
    pub second: u8,
    pub micros: u32,
}

impl Civil {
    #[inline]
    pub fn from_date(bytes: &[u8]) -> Self {
        let bits = little_endian(bytes);
        Self { year: (bits >> 9) as u16, month: (bits >> 5 & 15) as u8, day: (bits & 31) as u8, ..Self::default() }
    }

    #[inline]
    pub fn from_bit_fields(bits: u64, micros: u64) -> Self {
        Self::from_places(bits, [64, 64, 32, 32, 13], micros)
    }

    /// `number` has mixed radices: those of the second, minute, hour, day and month. The rest of it is the year.
    #[inline]
    pub fn from_places(mut number: u64, radices: [u64; 5], micros: u64) -> Self {
        let [second, minute, hour, day, month] = radices.map(|radix| {
            let place = number % radix;
            number /= radix;
            place
        });
        let year = number as u16;
        let micros = micros as u32;
        Self {
            year,
            month: month as u8,
            day: day as u8,
            hour: hour as u16,
            minute: minute as u8,
            second: second as u8,
            micros,
        }
    }

    /// Days since 1970-01-01, or `None` for a date with a zero part or one such as 30 February.
    #[inline]
    fn days(self) -> Option<i32> {
        const DAYS_BEFORE_MONTH: [i32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
        const DAYS_BEFORE_1970: i32 = 719_162;
        let year = i32::from(self.year);
        let month = usize::from(self.month);
        let day = i32::from(self.day);
        let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let days_in = |months: usize| Some(DAYS_BEFORE_MONTH.get(months)? + i32::from(is_leap && months >= 2));
        let month_start = days_in(month.checked_sub(1)?)?;
        let month_end = days_in(month)?;
        let past = year - 1;
        (year > 0 && day > 0 && month_start + day <= month_end)
            .then(|| past * 365 + past / 4 - past / 100 + past / 400 + month_start + day - 1 - DAYS_BEFORE_1970)
    }

    #[inline]
    pub fn push_date(self, row: &mut RowBuilder, column: usize) {
        match (self.days(), row.columns().get_mut(column)) {
            (Some(days), Some(out)) => out.push(days),
            _ => push_special(row, column, |text| self.write_date(text)),
        }
    }

    #[inline]
    pub fn push_datetime(self, digits: u8, row: &mut RowBuilder, column: usize) {
        let clock = clock_micros(self.hour.into(), self.minute.into(), self.second.into(), self.micros.into());
        match (self.days(), row.columns().get_mut(column)) {
            (Some(days), Some(out)) => out.push(i64::from(days) * SECONDS_PER_DAY * MICROS_PER_SECOND + clock),
            _ => push_special(row, column, |text| self.write_datetime(digits, text)),
        }
    }

    pub fn write_date(self, out: &mut impl Write) {
        let _ = write!(out, "{:04}-{:02}-{:02}", self.year, self.month, self.day);
    }

    pub fn write_clock(self, digits: u8, out: &mut impl Write) {
        let _ = write!(out, "{:02}:{:02}:{:02}", self.hour, self.minute, self.second);
        if digits > 0 {
            let fraction = self.micros / 10_u32.pow(MAX_FRACTION_DIGITS.saturating_sub(digits).into());
            let _ = write!(out, ".{fraction:0width$}", width = digits.into());
        }
    }

    pub fn write_datetime(self, digits: u8, out: &mut impl Write) {
        self.write_date(out);
        let _ = out.write_all(b" ");
        self.write_clock(digits, out);
    }
}

/// Some tables have a zero date in every row, so its text is made on the stack.
#[cold]
fn push_special(row: &mut RowBuilder, column: usize, write: impl FnOnce(&mut &mut [u8])) {
    let mut buffer = [0; 40];
    let mut unused = &mut buffer[..];
    write(&mut unused);
    let unused = unused.len();
    row.push_special(column, str::from_utf8(&buffer[..buffer.len() - unused]).unwrap_or_default());
}
