//! Sprig's arithmetic. It converts its arguments, and reads whatever is not a number as zero.

use crate::error::{Result, bail};
use crate::function::{Function, Invocation, MANY, function};
use crate::go::number::parse_prefixed_int;
use crate::limits;
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("atoi", 1..=1, |call| Ok(Value::Int(call.text(0)?.parse().unwrap_or(0)))),
    function("int", 1..=1, |call| Ok(to_int(call.value(0)).into())),
    function("float64", 1..=1, |call| Ok(to_float(call.value(0)).into())),
    function("toDecimal", 1..=1, |call| Ok(i64::from_str_radix(&call.value(0).to_key(), 8).unwrap_or(0).into())),
    function("add1", 1..=1, |call| Ok(to_int(call.value(0)).wrapping_add(1).into())),
    function("add", 0..=MANY, |call| fold_ints(call, i64::wrapping_add)),
    function("sub", 2..=2, |call| fold_ints(call, i64::wrapping_sub)),
    function("mul", 1..=MANY, |call| fold_ints(call, i64::wrapping_mul)),
    function("div", 2..=2, |call| divide(call, i64::wrapping_div)),
    function("mod", 2..=2, |call| divide(call, i64::wrapping_rem)),
    function("max", 1..=MANY, |call| fold_ints(call, i64::max)),
    function("min", 1..=MANY, |call| fold_ints(call, i64::min)),
    function("add1f", 1..=1, |call| Ok(add(to_float(call.value(0)), 1.0).into())),
    function("addf", 0..=MANY, |call| fold_floats(call, add)),
    function("subf", 1..=MANY, |call| fold_floats(call, |left, right| add(left, -right))),
    function("mulf", 1..=MANY, |call| fold_floats(call, multiply)),
    function("divf", 1..=MANY, |call| {
        if call.arguments[1..].iter().any(|divisor| to_float(divisor) == 0.0) {
            bail!("decimal division by 0");
        }
        fold_floats(call, quotient)
    }),
    function("maxf", 1..=MANY, |call| fold_floats(call, f64::max)),
    function("minf", 1..=MANY, |call| fold_floats(call, f64::min)),
    function("ceil", 1..=1, |call| Ok(to_float(call.value(0)).ceil().into())),
    function("floor", 1..=1, |call| Ok(to_float(call.value(0)).floor().into())),
    function("round", 2..=3, |call| {
        let scale = 10_f64.powf(call.int(1)? as f64);
        let scaled = to_float(call.value(0)) * scale;
        let threshold = if call.has(2) { call.float(2)? } else { 0.5 };
        Ok((if scaled.fract() >= threshold { scaled.ceil() } else { scaled.floor() } / scale).into())
    }),
    function("until", 1..=1, |call| Ok(steps(0, call.int(0)?, call.int(0)?.signum())?.collect())),
    function("untilStep", 3..=3, |call| Ok(steps(call.int(0)?, call.int(1)?, call.int(2)?)?.collect())),
    function("seq", 0..=MANY, sequence),
];

pub(super) fn to_int(value: &Value) -> i64 {
    match value {
        Value::Int(number) | Value::Duration(number) => *number,
        Value::String(text) => {
            let decimal =
                text.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|next| next.is_ascii_digit()));
            parse_prefixed_int(decimal.map_or(text, |(whole, _)| whole)).unwrap_or(0)
        }
        other => to_float(other) as i64,
    }
}

fn to_float(value: &Value) -> f64 {
    match value {
        Value::Bool(flag) => f64::from(*flag),
        Value::String(text) => text.parse().unwrap_or(0.0),
        Value::Duration(nanos) => *nanos as f64,
        Value::Month(number) | Value::Weekday(number) => f64::from(*number),
        other => other.as_float().unwrap_or(0.0),
    }
}

fn fold_ints(call: &Invocation<'_>, operation: fn(i64, i64) -> i64) -> Result<Value> {
    Ok(call.arguments.iter().map(to_int).reduce(operation).unwrap_or(0).into())
}

fn fold_floats(call: &Invocation<'_>, operation: fn(f64, f64) -> f64) -> Result<Value> {
    Ok(call.arguments.iter().map(to_float).reduce(operation).unwrap_or(0.0).into())
}

fn divide(call: &Invocation<'_>, operation: fn(i64, i64) -> i64) -> Result<Value> {
    if to_int(call.value(1)) == 0 {
        bail!("runtime error: integer divide by zero");
    }
    fold_ints(call, operation)
}

/// Sprig computes in decimal, so that 0.1 and 0.2 make 0.3. Where 38 digits are too few, floats are as good.
struct Decimal {
    digits: i128,
    exponent: i32,
}

impl Decimal {
    fn of(number: f64) -> Option<Self> {
        let text = format!("{number:e}");
        let (mantissa, exponent) = text.split_once('e')?;
        let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
        Some(Self { digits: mantissa.replace('.', "").parse().ok()?, exponent: exponent.parse::<i32>().ok()? - places })
    }

    fn digits_at(&self, exponent: i32) -> Option<i128> {
        self.digits.checked_mul(10_i128.checked_pow(u32::try_from(self.exponent - exponent).ok()?)?)
    }
}

fn exactly(left: f64, right: f64, operation: fn(Decimal, Decimal) -> Option<Decimal>) -> Option<f64> {
    let Decimal { digits, exponent } = operation(Decimal::of(left)?, Decimal::of(right)?)?;
    format!("{digits}e{exponent}").parse().ok()
}

fn add(left: f64, right: f64) -> f64 {
    let exact = exactly(left, right, |left, right| {
        let exponent = left.exponent.min(right.exponent);
        Some(Decimal { digits: left.digits_at(exponent)?.checked_add(right.digits_at(exponent)?)?, exponent })
    });
    exact.unwrap_or(left + right)
}

fn multiply(left: f64, right: f64) -> f64 {
    let exact = exactly(left, right, |left, right| {
        Some(Decimal { digits: left.digits.checked_mul(right.digits)?, exponent: left.exponent + right.exponent })
    });
    exact.unwrap_or(left * right)
}

/// Rounded to 16 places.
fn quotient(left: f64, right: f64) -> f64 {
    let exact = exactly(left, right, |left, right| {
        const EXPONENT: i32 = -16;
        let common = left.exponent.min(right.exponent + EXPONENT);
        let (dividend, divisor) = (left.digits_at(common)?, right.digits_at(common - EXPONENT)?);
        let rounded = dividend.checked_add(dividend.signum() * (divisor.abs() / 2))?.checked_div(divisor)?;
        Some(Decimal { digits: rounded, exponent: EXPONENT })
    });
    exact.unwrap_or(left / right)
}

/// From `start` up or down to just before `stop`. Empty if `step` points the other way.
fn steps(start: i64, stop: i64, step: i64) -> Result<impl Iterator<Item = i64>> {
    let approaches = stop.cmp(&start) == step.cmp(&0) && step != 0;
    let count = if approaches { stop.abs_diff(start).div_ceil(step.unsigned_abs()) } else { 0 };
    limits::check_items(usize::try_from(count).unwrap_or(usize::MAX))?;
    Ok((0..count as i64).map(move |index| start.wrapping_add(index.wrapping_mul(step))))
}

/// As the `seq` command: the last, the first and last, or the first, step and last.
fn sequence(call: &mut Invocation<'_>) -> Result<Value> {
    let (start, step, end) = match call.arguments.len() {
        1 => (1, None, call.int(0)?),
        2 => (call.int(0)?, None, call.int(1)?),
        3 => (call.int(0)?, Some(call.int(1)?), call.int(2)?),
        _ => return Ok("".into()),
    };
    let direction = if end < start { -1 } else { 1 };
    let numbers = steps(start, end.saturating_add(direction), step.unwrap_or(direction))?;
    Ok(numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(" ").into())
}
