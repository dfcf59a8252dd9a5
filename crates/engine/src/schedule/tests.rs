//! Schedules' syntax, and their ticks across changes of the clocks.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// Zones and a day on which their clocks change: by an hour, at midnight, by half an hour, and by a whole day.
const CHANGES: [(&str, &str); 9] = [
    ("America/Los_Angeles", "2020-03-08"),
    ("America/Los_Angeles", "2020-11-01"),
    ("Europe/Berlin", "2045-10-29"),
    ("America/Havana", "2024-03-10"),
    ("America/Santiago", "2024-04-07"),
    ("Australia/Lord_Howe", "2024-04-06"),
    ("Australia/Lord_Howe", "2024-10-05"),
    ("Pacific/Chatham", "2024-09-28"),
    ("Pacific/Apia", "2011-12-30"),
];

fn timetable(schedules: &[&str], zone: &str) -> Result<Timetable, String> {
    let schedules = schedules.iter().map(|text| (*text).to_owned()).collect();
    let spec = CronSpec { schedules, timezone: zone.into(), ..CronSpec::default() };
    Timetable::new(&spec, "2020-01-01T00:00:07Z".parse().unwrap(), &TimeZone::UTC).map_err(|all| all[0].to_string())
}

/// Asserts the ticks after `start`, each on the clocks of its zone, and that the same are found backwards.
#[track_caller]
fn assert_ticks(schedules: &[&str], zone: &str, start: &str, expected: &[&str]) {
    let timetable = timetable(schedules, zone).unwrap();
    let expected: Vec<Timestamp> = expected.iter().map(|tick| tick.parse().unwrap()).collect();
    let forwards = std::iter::successors(start.parse().ok(), |tick| timetable.next_after(*tick));
    assert_eq!(forwards.skip(1).take(expected.len()).collect::<Vec<_>>(), expected);
    let backwards = timetable.back_from(*expected.last().unwrap()).take(expected.len());
    assert!(backwards.eq(expected.into_iter().rev()));
}

#[test]
fn a_time_that_the_clocks_skip_has_no_tick() {
    let (zone, start) = ("America/Los_Angeles", "2020-03-08T00:00-08");
    assert_ticks(&["59 1 * * *"], zone, start, &["2020-03-08T01:59-08", "2020-03-09T01:59-07"]);
    assert_ticks(&["0 2 * * *"], zone, start, &["2020-03-09T02:00-07"]);
    assert_ticks(&["0 3 * * *"], zone, start, &["2020-03-08T03:00-07", "2020-03-09T03:00-07"]);
    assert_ticks(&["@daily"], "America/Havana", "2024-03-08T12:00-05", &["2024-03-09T00:00-05", "2024-03-11T00:00-04"]);
    assert_ticks(
        &["0 9 * * *"],
        "Pacific/Apia",
        "2011-12-29T00:00-10",
        &["2011-12-29T09:00-10", "2011-12-31T09:00+14"],
    );
}

#[test]
fn a_time_that_the_clocks_repeat_has_two() {
    let (zone, start) = ("America/Los_Angeles", "2020-11-01T00:00-07");
    assert_ticks(&["59 1 * * *"], zone, start, &["2020-11-01T01:59-07", "2020-11-01T01:59-08", "2020-11-02T01:59-08"]);
    assert_ticks(&["0 2 * * *"], zone, start, &["2020-11-01T02:00-08", "2020-11-02T02:00-08"]);
    let twice = ["2024-04-07T01:45+11", "2024-04-07T01:45+10:30", "2024-04-08T01:45+10:30"];
    assert_ticks(&["45 1 * * *"], "Australia/Lord_Howe", "2024-04-07T00:00+11", &twice);
}

#[test]
fn either_day_field_will_do_unless_one_is_a_star() {
    let start = "2024-03-01T12:00Z";
    assert_ticks(&["0 0 6 * MON"], "", start, &["2024-03-04T00:00Z", "2024-03-06T00:00Z", "2024-03-11T00:00Z"]);
    assert_ticks(&["0 0 ? * mon"], "", start, &["2024-03-04T00:00Z", "2024-03-11T00:00Z"]);
    assert_ticks(&["0 0 */5 * 1"], "", start, &["2024-03-04T00:00Z", "2024-03-06T00:00Z"]);
}

#[test]
fn names_prefixes_and_steps_are_read() {
    let start = "2024-03-01T12:00Z";
    assert_ticks(&["50/5 12 * Jan-Mar *"], "", start, &["2024-03-01T12:50Z", "2024-03-01T12:55Z", "2024-03-02T12:50Z"]);
    assert_ticks(&["CRON_TZ=Asia/Kathmandu @hourly"], "", start, &["2024-03-01T12:15Z"]);
    assert_ticks(&["@weekly", "@monthly"], "UTC", "2024-03-30T00:00Z", &["2024-03-31T00:00Z", "2024-04-01T00:00Z"]);
    assert_ticks(&["@yearly", "@annually"], "Local", start, &["2025-01-01T00:00Z", "2026-01-01T00:00Z"]);
}

#[test]
fn every_counts_whole_seconds_from_the_origin() {
    assert_ticks(&["@every 1m30.5s"], "", "2020-01-01T00:01Z", &["2020-01-01T00:01:37Z", "2020-01-01T00:03:07Z"]);
    assert_ticks(&["@every 1ms"], "", "2019-01-01T00:00Z", &["2019-01-01T00:00:01Z", "2019-01-01T00:00:02Z"]);
}

#[test]
fn rare_days_are_found_and_impossible_ones_are_not() {
    assert_ticks(&["0 0 29 2 *"], "Europe/Paris", "2095-01-01T00:00Z", &["2096-02-29T00:00+01", "2104-02-29T00:00+01"]);
    let never = timetable(&["0 0 30 2 *", ", * * * *"], "Europe/Paris").unwrap();
    assert_eq!((never.next_after(Timestamp::UNIX_EPOCH), never.back_from(Timestamp::UNIX_EPOCH).next()), (None, None));
}

#[test]
fn mistakes_are_named() {
    for (text, problem) in [
        ("", "empty spec string"),
        ("0 * * * * *", "expected exactly 5 fields, found 6: [0 * * * * *]"),
        ("* * 0 * *", "beginning of range (0) below minimum (1): 0"),
        ("* * * * 7", "end of range (7) above maximum (6): 7"),
        ("* 5-2 * * *", "beginning of range (5) beyond end of range (2): 5-2"),
        ("*/0 * * * *", "step of range should be a positive number: */0"),
        ("*/-1 * * * *", "negative number (-1) not allowed: -1"),
        ("1-2-3 * * * *", "too many hyphens: 1-2-3"),
        ("*/2/2 * * * *", "too many slashes: */2/2"),
        ("* * L * *", "failed to parse int from L"),
        ("@reboot", "unrecognized descriptor: @reboot"),
        ("TZ=Mars @daily", "provided bad location Mars: unknown time zone"),
        ("TZ=UTC", "expected exactly 5 fields, found 0: []"),
    ] {
        assert_eq!(timetable(&[text], "").unwrap_err(), format!("cron schedule {text} is malformed: {problem}"));
    }
    assert!(timetable(&["@every 1d"], "").unwrap_err().contains("failed to parse duration @every 1d"));
    assert_eq!(timetable(&["@daily"], "asia/tokyo").unwrap_err(), "invalid timezone \"asia/tokyo\"");
    assert_eq!(timetable(&["@daily"; 1001], "").unwrap_err(), "must not have more than 1000 schedules");
}

#[test]
fn the_singular_schedule_counts_only_alone() {
    let mut spec = CronSpec { schedule: "@daily".into(), timezone: "UTC".into(), ..CronSpec::default() };
    assert_eq!(summary(&spec), "CRON_TZ=UTC @daily");
    spec.schedules = vec!["@hourly".to_owned(), "@weekly".to_owned()].into();
    assert_eq!(summary(&spec), "CRON_TZ=UTC @hourly,CRON_TZ=UTC @weekly");
}

/// A field's text, and the values that it stands for.
fn field(min: i8, max: i8) -> impl Strategy<Value = (String, Vec<i8>)> {
    let range = (min..=max, min..=max, 1..=4usize, 0..4).prop_map(move |(one, other, step, form)| {
        let (low, high) = (one.min(other), one.max(other));
        match form {
            0 => (format!("{one}"), vec![one]),
            1 => (format!("{low}-{high}"), (low..=high).collect()),
            2 => (format!("{low}-{high}/{step}"), (low..=high).step_by(step).collect()),
            _ => (format!("{low}/{step}"), (low..=max).step_by(step).collect()),
        }
    });
    let list = prop::collection::vec(range, 1..4).prop_map(|ranges| {
        let (texts, values): (Vec<_>, Vec<_>) = ranges.into_iter().unzip();
        (texts.join(","), values.concat())
    });
    prop_oneof![1 => Just(("*".to_owned(), (min..=max).collect())), 2 => list]
}

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn ticks_are_the_minutes_at_which_the_clocks_match(
        fields in [field(0, 59), field(0, 23), field(1, 31), field(1, 12), field(0, 6)],
        (zone, day) in prop::sample::select(&CHANGES[..]),
    ) {
        let text = fields.iter().map(|(text, _)| text.as_str()).collect::<Vec<_>>().join(" ");
        let (timetable, clocks) = (timetable(&[&text], zone).unwrap(), TimeZone::get(zone).unwrap());
        let midnight = format!("{day}T00:00Z").parse::<Timestamp>().unwrap().as_second();
        let minutes: Vec<_> = (-1440..2880).map(|minute| Timestamp::from_second(midnight + minute * 60).unwrap()).collect();
        let expected: Vec<_> = minutes[1..].iter().copied().filter(|minute| {
            let time = clocks.to_datetime(*minute);
            let shown = [time.minute(), time.hour(), time.day(), time.month(), time.weekday().to_sunday_zero_offset()];
            let has = |position: usize| fields[position].1.contains(&shown[position]);
            let has_day = if fields[2].0 == "*" || fields[4].0 == "*" { has(2) && has(4) } else { has(2) || has(4) };
            has(0) && has(1) && has(3) && has_day
        }).collect();

        let (first, last) = (minutes[0], minutes[minutes.len() - 1]);
        let forwards = std::iter::successors(timetable.next_after(first), |tick| timetable.next_after(*tick));
        prop_assert_eq!(&forwards.take_while(|tick| *tick <= last).collect::<Vec<_>>(), &expected);
        prop_assert!(timetable.back_from(last).take_while(|tick| *tick > first).eq(expected.into_iter().rev()));
    }

    #[test]
    fn any_text_is_refused_or_has_ticks_in_order(
        parts in prop::collection::vec(
            prop::sample::select(&["* ", "* ", "* ", "2 ", "*/", "1-", "3,", "é", "TZ=", "@every ", "9223372036854775807 ", "1h"][..]),
            0..8,
        ),
        second in Timestamp::MIN.as_second()..=Timestamp::MAX.as_second(),
    ) {
        let moment = Timestamp::from_second(second).unwrap();
        match timetable(&[&parts.concat()], "") {
            Ok(timetable) => {
                prop_assert!(timetable.next_after(moment).is_none_or(|tick| tick > moment));
                prop_assert!(timetable.back_from(moment).take(3).all(|tick| tick <= moment));
            }
            Err(error) => prop_assert!(error.contains("is malformed")),
        }
    }
}
