//! `when` conditions.

use argosy_expr::evaluate_when;

fn check(table: &str) {
    crate::check_with(table, |text| evaluate_when(text).map(|result| result.to_string()));
}

#[test]
fn the_empty_condition_is_true() {
    assert_eq!(evaluate_when(""), Ok(true));
}

#[test]
fn bare_words_are_strings() {
    check(
        r#"
        heads == heads && heads != 'tails' => true
        [a b] == "a b" => true
        heads =~ hea && heads !~ '^e' => true
        b in (a, b) => true
        1 == '1' => false
        true == 'true' => false
        a + 1 == a1 => true
    "#,
    );
}

#[test]
fn numbers_and_times_compare_by_value() {
    check(
        r#"
        9 < 10.0 && 0x10 == 16 && -1 < 0 => true
        10 - 2 - 3 == 5 && 2 ** 3 ** 2 == 64 && 1 + 2 * 3 % 4 == 3 => true
        (6 & 3 | 1 << 3) == 10 && ~0 == -1 => true
        '2020-01-02' == '2020-01-02T01:00:00+01:00' => true
    "#,
    );
}

#[test]
fn short_circuits_skip_errors() {
    check(
        r#"
        true || a > 1 => true
        !(false && a > 1) => true
        1 > 2 ? a > 1 : false => false
    "#,
    );
}

#[test]
fn errors_have_the_words_of_argo() {
    check(
        r#"
        {{x}} == a => ! Invalid 'when' expression '{{x}} == a': Invalid token: '{{' (hint: try wrapping the affected expression in quotes ("))
        == a => ! Cannot transition token types from UNKNOWN [<nil>] to COMPARATOR [==]
        a b == c => ! Cannot transition token types from VARIABLE [a] to VARIABLE [b]
        a == => ! Invalid 'when' expression 'a ==': Unexpected end of expression
        (a == a => ! Unbalanced parenthesis
        len(a) => ! Undefined function len
        a.txt == b => ! Unable to access unexported field 'txt' in token 'a.txt'
        'a == b => ! Unclosed string literal
        !a => ! Failed to parse 'when' expression '!a': Cannot transition token types from PREFIX [!] to STRING [a]
        a-b == c => ! Failed to evaluate 'when' expresion 'a-b == c': Value 'a' cannot be used with the modifier '-', it is not a number
        a > 1 => ! Value 'a' cannot be used with the comparator '>', it is not a number
        yes => ! Expected boolean evaluation for 'yes'. Got yes
    "#,
    );
}
