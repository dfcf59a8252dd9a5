//! The formats of Go that other crates borrow.

use argosy_expr::{Value, format_duration, go_json, parse_duration, sprintf};

use crate::{check_with, evaluate};

#[test]
fn durations_read_and_print_as_in_go() {
    let table = r#"
        0 => 0s
        1.5us => 1.5µs
        .5h1h => 1h30m0s
        -61.001s => -1m1.001s
        2562047h47m16.854775807s => 2562047h47m16.854775807s
        2562048h => ! time: invalid duration "2562048h"
        10 => ! time: missing unit in duration "10"
        1d => ! time: unknown unit "d" in duration "1d"
    "#;
    check_with(table, |text| parse_duration(text).map(format_duration));
}

#[test]
fn sprintf_formats_and_reports_mistakes_in_its_output() {
    let table = r#"
        "%03d|%-4d|%+d|%#x|%02X|%o|%b|%c|%%", -7, 7, 7, 255, 10, 8, 5, 65 => -07|7   |+7|0xff|0A|10|101|A|%
        "%f|%07.2f|%e|%g|%.3g|%v", 1.5, -3.14159, 1e9, 1e-5, 1234.5, 1e6 => 1.500000|-003.14|1.000000e+09|1e-05|1.23e+03|1e+06
        "%3s|%.1s|%q|%x|%t|%T|%v", "é", "éa", "a\n", "hi", true, 1, [1, nil] => é|é|"a\n"|6869|true|int|[1 <nil>]
        "%[2]d %[1]*[2]d", 3, 7 => 7   7
        "%d %s %d", "a", 1 => %!d(string=a) %!s(int=1) %!d(MISSING)
        "a%", 1 => a%!(NOVERB)%!(EXTRA int=1)
        "%999999999d", 1 => %!(BADWIDTH)1
    "#;
    check_with(table, |arguments| {
        let Value::Array(arguments) = evaluate(&format!("[{arguments}]"))? else { unreachable!() };
        Ok(sprintf(arguments[0].as_str().unwrap(), &arguments[1..]).trim_start().to_owned())
    });
}

#[test]
fn json_has_sorted_keys_escaped_html_and_the_floats_of_go() {
    let value = serde_json::json!({"b": "<&>\u{2028}\u{1}\n", "a": [1.0, 1e21, 1e-7, 1e20, u64::MAX]});
    let expected =
        r#"{"a":[1,1e+21,1e-7,100000000000000000000,18446744073709551615],"b":"\u003c\u0026\u003e\u2028\u0001\n"}"#;
    assert_eq!(go_json(&value), expected);
}
