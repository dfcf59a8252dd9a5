//! What a step's pod asked for, and for how long. `resourcesDuration` has only the product, rounded down to a second.

use std::collections::BTreeMap;
use std::fmt;

/// A node has it as text, such as `start=2 work=0.31 cpu=0.5 memory=1073741824`, because the API server's time goes by
/// the number of JSON values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    /// The seconds from when the pod got its node until the work began.
    pub start: f64,
    /// The seconds of work.
    pub work: f64,
    /// By resource: cores, bytes or devices.
    pub requests: BTreeMap<String, f64>,
}

impl Usage {
    pub fn parse(text: &str) -> Option<Self> {
        let pair = |word: &str| {
            let (name, number) = word.split_once('=')?;
            Some((name.to_owned(), number.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)?))
        };
        let mut requests: BTreeMap<String, f64> = text.split(' ').map(pair).collect::<Option<_>>()?;
        Some(Self { start: requests.remove("start")?, work: requests.remove("work")?, requests })
    }
}

/// Below 100 seconds the work has two significant digits. More would only make a large status compress worse.
impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = [10.0, 1.0, 0.1].iter().take_while(|bound| self.work < **bound).count();
        write!(formatter, "start={} work={:.decimals$}", self.start, self.work)?;
        let in_thousandths = |amount: f64| (amount * 1000.0).round() / 1000.0;
        self.requests.iter().try_for_each(|(name, &amount)| write!(formatter, " {name}={}", in_thousandths(amount)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_work_keeps_two_digits() {
        let requests = BTreeMap::from([("cpu".to_owned(), 0.1 + 0.2), ("nvidia.com/gpu".to_owned(), 1.0)]);
        for (work, shown) in [(0.0123, "0.012"), (0.456, "0.46"), (3.26, "3.3"), (1234.4, "1234")] {
            let text = Usage { start: 2.0, work, requests: requests.clone() }.to_string();
            assert_eq!(text, format!("start=2 work={shown} cpu=0.3 nvidia.com/gpu=1"));
            assert_eq!(Usage::parse(&text).unwrap().to_string(), text);
        }
    }

    #[test]
    fn text_of_another_shape_is_no_usage() {
        for text in ["", "work=1", "start=1 work=NaN", "start=1 work=1 cpu", "start=-1 work=1"] {
            assert_eq!(Usage::parse(text), None, "{text}");
        }
    }
}
