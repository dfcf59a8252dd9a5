//! Go's time layouts, which spell a format as the reference time `Mon Jan 2 15:04:05 MST 2006`.

use std::ops::RangeInclusive;

use jiff::civil::Date;
use jiff::tz::Offset;

use super::quote::quote;
use super::time::{Location, MONTHS, Time, WEEKDAYS};
use crate::error::{Error, Result, bail};

pub(crate) const RFC3339: &str = "2006-01-02T15:04:05Z07:00";

/// Where one is the start of another, the longer comes first.
#[rustfmt::skip]
const FIELDS: [&str; 33] = [
    "January", "Jan", "Monday", "Mon", "MST", "2006", "002", "01", "02", "03", "04", "05", "06", "15", "1", "2", "__2",
    "_2", "3", "4", "5", "PM", "pm", "-070000", "-07:00:00", "-0700", "-07:00", "-07", "Z070000", "Z07:00:00", "Z0700",
    "Z07:00", "Z07",
];

enum Piece<'a> {
    Literal(char),
    Field(&'a str),
    /// `.000` or `.999`, also with a comma.
    Fraction(&'a str),
}

fn next_piece<'a>(layout: &mut &'a str) -> Option<Piece<'a>> {
    let text = *layout;
    let first = text.chars().next()?;
    if let [b'.' | b',', digit @ (b'0' | b'9'), ..] = text.as_bytes() {
        let after = text[1..].trim_start_matches(char::from(*digit));
        if !after.starts_with(|next: char| next.is_ascii_digit()) {
            *layout = after;
            return Some(Piece::Fraction(&text[..text.len() - after.len()]));
        }
    }
    let field = FIELDS.into_iter().find(|field| match text.strip_prefix(field) {
        Some(after) if matches!(*field, "Jan" | "Mon") => !after.starts_with(|next: char| next.is_ascii_lowercase()),
        Some(after) => !(*field == "_2" && after.starts_with("006")),
        None => false,
    });
    *layout = &text[field.map_or(first.len_utf8(), str::len)..];
    Some(field.map_or(Piece::Literal(first), Piece::Field))
}

pub(crate) fn format(time: &Time, mut layout: &str) -> String {
    let mut out = String::new();
    while let Some(piece) = next_piece(&mut layout) {
        match piece {
            Piece::Literal(character) => out.push(character),
            Piece::Field(field) => out += &format_field(time, field),
            Piece::Fraction(field) => {
                let nanos = format!("{:09}", time.civil().subsec_nanosecond());
                let digits = &nanos[..(field.len() - 1).min(9)];
                let digits = if field.ends_with('9') { digits.trim_end_matches('0') } else { digits };
                if !digits.is_empty() {
                    out.extend([&field[..1], digits]);
                }
            }
        }
    }
    out
}

fn format_field(time: &Time, field: &str) -> String {
    let civil = time.civil();
    let month = MONTHS[civil.month() as usize - 1];
    let weekday = WEEKDAYS[civil.weekday().to_sunday_zero_offset() as usize];
    let number: i16 = match field {
        "January" => return month.to_owned(),
        "Jan" => return month[..3].to_owned(),
        "Monday" => return weekday.to_owned(),
        "Mon" => return weekday[..3].to_owned(),
        "PM" => return if civil.hour() < 12 { "AM" } else { "PM" }.to_owned(),
        "pm" => return if civil.hour() < 12 { "am" } else { "pm" }.to_owned(),
        "MST" if time.abbreviation().is_empty() => return format_offset(time.offset(), "-0700"),
        "MST" => return time.abbreviation(),
        "2006" if civil.year() < 0 => return format!("{:05}", civil.year()),
        "2006" => civil.year(),
        "06" => civil.year().max(0) % 100,
        "1" | "01" => civil.month().into(),
        "2" | "02" | "_2" => civil.day().into(),
        "002" | "__2" => civil.day_of_year(),
        "15" => civil.hour().into(),
        "3" | "03" => ((civil.hour() + 11) % 12 + 1).into(),
        "4" | "04" => civil.minute().into(),
        "5" | "05" => civil.second().into(),
        offset => return format_offset(time.offset(), offset),
    };
    let width = field.len();
    if field.starts_with('_') { format!("{number:width$}") } else { format!("{number:0width$}") }
}

fn format_offset(offset: Offset, field: &str) -> String {
    if offset == Offset::UTC && field.starts_with('Z') {
        return "Z".to_owned();
    }
    let seconds = offset.seconds().abs();
    let parts = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(|part| format!("{part:02}"));
    let (count, separator) = offset_shape(field);
    format!("{}{}", if offset.is_negative() { '-' } else { '+' }, parts[..count].join(separator))
}

/// How many of hours, minutes and seconds an offset field has, and what stands between them.
fn offset_shape(field: &str) -> (usize, &'static str) {
    (field.bytes().filter(u8::is_ascii_digit).count() / 2, if field.contains(':') { ":" } else { "" })
}

/// `time.ParseInLocation`.
pub(crate) fn parse(layout: &str, text: &str, location: &Location) -> Result<Time> {
    let mut reader = Reader { rest: text, ..Reader::default() };
    let mut pieces = layout;
    loop {
        let (layout_before, text_before) = (pieces, reader.rest);
        let Some(piece) = next_piece(&mut pieces) else { break };
        if reader.piece(&piece, pieces).is_none() {
            let expected = quote(&layout_before[..layout_before.len() - pieces.len()]);
            let found = quote(text_before);
            bail!("parsing time {} as {}: cannot parse {found} as {expected}", quote(text), quote(layout));
        }
    }
    if !reader.rest.is_empty() {
        bail!("parsing time {}: extra text: {}", quote(text), quote(reader.rest));
    }
    reader.finish(location).map_err(|error| error.prefixed(format_args!("parsing time {}", quote(text))))
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    year: i32,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    hour: i32,
    minute: i32,
    second: i32,
    nanos: i32,
    afternoon: Option<bool>,
    utc: bool,
    offset: Option<Offset>,
    abbreviation: &'a str,
}

impl Reader<'_> {
    fn piece(&mut self, piece: &Piece<'_>, mut following: &str) -> Option<()> {
        match *piece {
            // A run of spaces in the layout matches any run in the text.
            Piece::Literal(' ') if following.starts_with(' ') || self.rest.is_empty() => {}
            Piece::Literal(' ') => self.rest = self.rest.strip_prefix(' ')?.trim_start_matches(' '),
            Piece::Literal(character) => self.rest = self.rest.strip_prefix(character)?,
            Piece::Fraction(field) => {
                let length = self.fraction();
                return (field.ends_with('9') || length == field.len()).then_some(());
            }
            Piece::Field(field) => {
                self.field(field)?;
                // Seconds may have a fraction that the layout does not mention.
                if matches!(field, "5" | "05") && !matches!(next_piece(&mut following), Some(Piece::Fraction(_))) {
                    self.fraction();
                }
            }
        }
        Some(())
    }

    fn field(&mut self, field: &str) -> Option<()> {
        let least = if field.starts_with('0') { field.len() } else { 1 };
        if field.starts_with('_') {
            self.rest = self.rest.trim_start_matches(' ');
        }
        match field {
            "2006" => self.year = self.number(4..=4, 0..=9999)?,
            "06" => self.year = self.number(2..=2, 0..=99).map(|year| year + if year >= 69 { 1900 } else { 2000 })?,
            "January" | "Jan" => self.month = Some(self.name(&MONTHS, field == "Jan")? + 1),
            "Monday" | "Mon" => _ = self.name(&WEEKDAYS, field == "Mon")?,
            "1" | "01" => self.month = Some(self.number(least..=2, 1..=12)?),
            "2" | "02" | "_2" => self.day = Some(self.number(least..=2, 0..=99)?),
            "002" | "__2" => self.day_of_year = Some(self.number(least..=3, 1..=366)?),
            "15" => self.hour = self.number(1..=2, 0..=23)?,
            "3" | "03" => self.hour = self.number(least..=2, 0..=12)?,
            "4" | "04" => self.minute = self.number(least..=2, 0..=59)?,
            "5" | "05" => self.second = self.number(least..=2, 0..=59)?,
            "PM" | "pm" => {
                let morning = if field == "PM" { "AM" } else { "am" };
                self.afternoon = Some(self.rest.starts_with(field));
                self.rest = self.rest.strip_prefix(field).or(self.rest.strip_prefix(morning))?;
            }
            "MST" => self.zone_name()?,
            offset => self.zone_offset(offset)?,
        }
        Some(())
    }

    fn number(&mut self, digits: RangeInclusive<usize>, range: RangeInclusive<i32>) -> Option<i32> {
        let count = self.rest.bytes().take(*digits.end()).take_while(u8::is_ascii_digit).count();
        let (number, rest) = self.rest.split_at(count);
        self.rest = rest;
        number.parse().ok().filter(|number| digits.contains(&count) && range.contains(number))
    }

    fn name(&mut self, names: &[&str], short: bool) -> Option<i32> {
        let (index, name) = (0..)
            .zip(names.iter().map(|name| if short { &name[..3] } else { name }))
            .find(|(_, name)| self.rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name)))?;
        self.rest = &self.rest[name.len()..];
        Some(index)
    }

    /// Reads a fraction of a second, if there is one, and gives its length with the separator.
    fn fraction(&mut self) -> usize {
        let Some(after) = self.rest.strip_prefix(['.', ',']) else { return 0 };
        let count = after.bytes().take_while(u8::is_ascii_digit).count();
        if count == 0 {
            return 0;
        }
        self.nanos = format!("{:0<9}", &after[..count.min(9)]).parse().unwrap_or(0);
        self.rest = &after[count..];
        count + 1
    }

    fn zone_name(&mut self) -> Option<()> {
        let letters = self.rest.bytes().take_while(u8::is_ascii_uppercase).count();
        let after = &self.rest[letters..];
        let hours =
            after.strip_prefix(['+', '-']).map_or(0, |hours| 1 + hours.bytes().take_while(u8::is_ascii_digit).count());
        let length = match &self.rest[..letters] {
            "" if hours > 1 => hours,
            "GMT" => letters + hours,
            name if letters == 3 || ((4..=5).contains(&letters) && name.ends_with('T')) => letters,
            _ => return None,
        };
        self.abbreviation = &self.rest[..length];
        self.rest = &self.rest[length..];
        self.utc = self.abbreviation == "UTC";
        Some(())
    }

    fn zone_offset(&mut self, field: &str) -> Option<()> {
        if field.starts_with('Z') && self.rest.starts_with('Z') {
            self.utc = true;
            self.rest = &self.rest[1..];
            return Some(());
        }
        let sign = if self.rest.starts_with('-') { -1 } else { 1 };
        self.rest = self.rest.strip_prefix(['+', '-'])?;
        let (count, separator) = offset_shape(field);
        let mut seconds = 3600 * self.number(2..=2, 0..=24)?;
        for unit in [60, 1].into_iter().take(count - 1) {
            self.rest = self.rest.strip_prefix(separator)?;
            seconds += unit * self.number(2..=2, 0..=60)?;
        }
        self.offset = Some(Offset::from_seconds(sign * seconds).ok()?);
        Some(())
    }

    fn finish(self, location: &Location) -> Result<Time> {
        let date = Date::new(self.year as i16, self.month.unwrap_or(1) as i8, self.day.unwrap_or(1) as i8);
        let date = match self.day_of_year {
            Some(day) => date.and_then(|date| date.with().day_of_year(day as i16).build()),
            None => date,
        };
        let hour = match self.afternoon {
            Some(true) if self.hour < 12 => self.hour + 12,
            Some(false) if self.hour == 12 => 0,
            _ => self.hour,
        };
        let date = date.map_err(|_| Error::new("day out of range"))?;
        let civil = date.at(hour as i8, self.minute as i8, self.second as i8, self.nanos);
        let fixed = |offset| Time::from_civil(civil, Location::fixed(self.abbreviation, offset));
        let has_same_name = |time: &Time| self.abbreviation.is_empty() || time.abbreviation() == self.abbreviation;
        // The given location is kept if it agrees with the zone in the text.
        match self.offset {
            _ if self.utc => Time::from_civil(civil, Location::utc()),
            Some(offset) => {
                let written = fixed(offset)?;
                let local = Time::new(written.instant, location.clone());
                Ok(if local.offset() == offset && has_same_name(&local) { local } else { written })
            }
            None => {
                let local = Time::from_civil(civil, location.clone())?;
                if has_same_name(&local) { Ok(local) } else { fixed(Offset::UTC) }
            }
        }
    }
}
