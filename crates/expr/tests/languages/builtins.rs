//! The built-in functions of expr-lang, and Argo's additions.

use crate::check;

#[test]
fn predicates_see_the_item_its_index_and_the_accumulator() {
    check(
        r#"
        [all(1..3, # > 0), any(1..3, # > 3), one(1..3, # > 2), none([], #)] => [true,false,true,true]
        [filter(1..4, {# % 2 == 0}), map(["a", "b"], #index), map(1..2, map(1..#, # * 2))] => [[2,4],[0,1],[[2],[2,4]]]
        [find(1..4, # > 1), findLast(1..4, # < 3), findIndex(1..4, # > 9), findLastIndex(1..4, # < 3)] => [2,2,null,1]
        [count([true, false]), count(1..4, # > 1), sum([1, 2.5]), sum([{a: 2}], .a)] => [1,3,3.5,2]
        [reduce(1..4, #acc + #), reduce(1..4, #acc * #, 2)] => [10,48]
        groupBy(1..5, # % 2)[1] => [1,3,5]
        sortBy([{a: 1}, {a: 2}], .a, "desc") => [{"a":2},{"a":1}]
        map("abc", #) => ! takes only array
    "#,
    );
}

#[test]
fn string_functions_follow_go() {
    check(
        r#"
        [trim(" a "), trim("xax", "x"), trimPrefix("aab", "a"), trimSuffix("abb", "b")] => ["a","a","ab","ab"]
        [upper("ßé"), lower("ÉA"), repeat("ab", 2), join(["a", "b"], "-")] => ["ßÉ","éa","abab","a-b"]
        [split("abc", ""), split("", ","), split("a,b,c", ",", 2)] => [["a","b","c"],[""],["a","b,c"]]
        splitAfter("a,b", ",") => ["a,","b"]
        [replace("aaa", "a", "b", 2), replace("ab", "", "-")] => ["bba","-a-b-"]
        [len("éa"), indexOf("éa", "a"), lastIndexOf("a", "b"), hasPrefix("ab", "a"), hasSuffix("ab", "a")] => [2,2,-1,true,false]
    "#,
    );
}

#[test]
fn number_functions_take_numbers_and_arrays() {
    check(
        r#"
        [abs(-1), ceil(1.2), floor(-1.2), round(2.5)] => [1,2,-2,3]
        [max(1, 2.5, [3]), min([]), mean([1, 2], 3), median([4, 1, 3, 2]), median([])] => [3,null,2,2.5,0]
        [bitand(6, 3), bitor(6, 3), bitxor(6, 3), bitnand(10, 12), bitnot(0)] => [2,7,5,2,-1]
        [bitshl(1, 70), bitshr(-5, 1), bitushr(-5, 62)] => [0,-3,3]
        max("1") => ! invalid argument for max (type string)
    "#,
    );
}

#[test]
fn collection_functions_return_new_values() {
    check(
        r#"
        [first([]), last(1..3), get([1], 5), get({a: 1}, "a"), take(1..3, 2)] => [null,3,null,1,[1,2]]
        [keys({b: 1, a: 2}), values({b: 1, a: 2}), fromPairs(toPairs({a: 1}))] => [["a","b"],[2,1],{"a":1}]
        [reverse(1..2), concat([1], [2]), flatten([1, [2, [3]]])] => [[2,1],[1,2],[1,2,3]]
        uniq([1000000, 1e6, 2, "2", 2]) => [1000000,2,"2"]
        [sort(["b", "a"]), sort([1, 2.5, 2], "desc")] => [["a","b"],[2.5,2,1]]
        sort([1, "a"]) => ! invalid operation: int < string
    "#,
    );
}

#[test]
fn conversions_are_strict() {
    check(
        r#"
        [asInt("+3"), int(-1.7), asFloat("1e2"), float(1)] => [3,-1,100,1]
        asInt("1.5") => ! invalid operation: int(1.5)
        string([1e6, 123456.0, nil, {a: "b"}]) => [1e+06 123456 <nil> map[a:b]]
        map([1, 1.5, nil, [], {}, "", true], type(#)) => ["int","float","nil","array","map","string","bool"]
        toJson({a: ["<", 1.0]}) => {"a":["\u003c",1]}
        toJSON({a: [1, {}]}) == "{\n  \"a\": [\n    1,\n    {}\n  ]\n}" => true
        type(fromJSON("[1]")[0]) => float
        toJson(1 / 0) => ! json: unsupported value: +Inf
        [toBase64("é"), fromBase64("w6k=")] => ["w6k=","é"]
        fromBase64("w6k") => ! illegal base64 data
    "#,
    );
}
