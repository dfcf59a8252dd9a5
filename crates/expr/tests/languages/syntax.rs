//! The grammar and the operators of expr-lang.

use crate::{check, evaluate};

#[test]
fn literals_read_as_in_go() {
    check(
        r#"
        [0x1F, 0o17, 0b11, 017, 1_000, .5, 1e3, 1e21, 1e-7] => [31,15,3,17,1000,0.5,1000,1e+21,1e-7]
        "\u00e9\x41\101\"" + 'b\'' + `c\n` => éAA"b'c\n
        string(b"a\xff") => [97 255]
        {a: 1 + 1, 'b': nil, 3: [], ("c" + "d"): true,} => {"3":[],"a":2,"b":null,"cd":true}
        1 /* two */ + 2 // three => 3
    "#,
    );
}

#[test]
fn operators_bind_and_group_as_in_expr_lang() {
    check(
        r#"
        [1 + 2 * 3, -2 ** 2, 2 ^ 3 ** 2, 10 - 2 - 3, 7 / 2, -7 % 3] => [7,-4,512,5,3.5,-1]
        [1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, [1] == [1.0], "a" < "b", nil == nil] => [true,false,true,true,true,true]
        true or false and false => true
        [2 in 1..3, "a" not in ["a"], "a" in {a: nil}, not true == false] => [true,false,true,true]
        ["ab" contains "b", "ab" not startsWith "a", "ab" endsWith "b"] => [true,false,true]
        1..3 | map(# * 2) | sum() => 12
        9223372036854775807 + 1 => -9223372036854775808
    "#,
    );
}

#[test]
fn branches_that_are_not_taken_are_not_evaluated() {
    check(
        r#"
        [false && 1 % 0 == 0, true || 1 % 0 == 0, 1 ?? (1 % 0), nil ?? nil ?? 2] => [false,true,1,2]
        false ? 1 % 0 : false ? 2 : 3 => 3
        [false ?: 2, true ?: 2] => [2,true]
        if 1 > 2 { 1 % 0 } else if true { 1; 2 } else { 3 } => 2
    "#,
    );
}

#[test]
fn let_variables_reach_the_rest_of_their_block_only() {
    check(
        r#"
        let x = 1; let y = x + 1; x + y; => 3
        let x = 10; map(1..2, {let y = #; x + y}) => [11,12]
        let p = inputs.parameters; p.n => 3
        (let x = 1; x) + x => ! unknown name x
    "#,
    );
}

#[test]
fn members_and_slices_count_from_either_end() {
    check(
        r#"
        [[1, 2, 3][-1], [1, 2, 3][:-1], [1, 2, 3][5:], "abcd"[1:3]] => [3,[1,2],[],"bc"]
        [{a: 1}.b, {a: nil}.a?.b.c, {'in': 2}.in] => [null,null,2]
        {a: nil}.a.b => ! cannot fetch b from <nil>
        [1][1] => ! index out of range: 1 (array length is 1)
    "#,
    );
}

#[test]
fn patterns_have_the_syntax_of_go() {
    check(
        r#"
        ["a1" matches `^\w\d$`, "é" matches `\w`, "a{" matches "a{", "-" matches `[\w-.]`] => [true,false,true,true]
        ["[" matches "[[]", "axb" matches `\Qa.b\E`, "a" matches "[[:alpha:]]", "<" matches `\<`] => [true,false,true,true]
        "é" matches `^\p{L}{1,20}$` => true
        "a" matches "(" => ! error parsing regexp
    "#,
    );
}

#[test]
fn mistakes_are_named() {
    check(
        r#"
        1 + => ! unexpected token EOF (1:3)
        [1,,2] => ! unexpected token Operator(",")
        "open => ! literal not terminated
        1a => ! bad number syntax
        # + 1 => ! unexpected token Operator
        1 ?? 2 + 3 => ! cannot be mixed
        nope(1) => ! unknown name nope
        len() => ! not enough arguments to call len
        upper(1) => ! cannot use int as argument (type string) to call upper
        1 % 0 => ! integer divide by zero
        1 ? 2 : 3 => ! bool(int)
    "#,
    );
}

#[test]
fn an_error_points_at_its_place() {
    let error = evaluate("1 +\n\t'é' * 2").unwrap_err();
    assert_eq!(error.to_string(), "invalid operation: string * int (2:6)\n |  'é' * 2\n | .....^");
}
