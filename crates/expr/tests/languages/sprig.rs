//! The functions under `sprig`.

use crate::{check, evaluate};

#[test]
fn strings_are_cut_and_laid_out() {
    check(
        r#"
        [sprig.trunc(2, "abcd"), sprig.trunc(-3, "abcd"), sprig.substr(1, -1, "abcd")] => ["ab","bcd","bcd"]
        [sprig.abbrev(7, "hello wide world"), sprig.abbrevboth(6, 10, "hello wide world")] => ["hell...","...wide..."]
        [sprig.wrap(4, "hello wide x"), sprig.wrapWith(4, "|", "hello wide")] => ["hello\nwide\nx","hell|o|wide"]
        [sprig.nindent(2, "a\nb"), sprig.nospace(" a b"), sprig.trimAll("$", "$5$")] => ["\n  a\n  b","ab","5"]
        sprig.cat(sprig.quote("a\"", nil, 1), sprig.squote("b"), sprig.plural("one", "many", 2)) => "a\"" "1" 'b' many
        [sprig.splitn(".", 2, "a.b.c"), sprig.join("+", [1, nil, "a"]), sprig.sortAlpha([10, 9])] => [{"_0":"a","_1":"b.c"},"1+a",["10","9"]]
        sprig.substr(3, 1, "abcd") => ! out of range
    "#,
    );
}

#[test]
fn cases_change_by_word() {
    check(
        r#"
        [sprig.title("a b-c_d"), sprig.untitle("Ab Cd"), sprig.swapcase("aB"), sprig.initials("a b")] => ["A B-C_d","ab cd","Ab","ab"]
        map(["HTTPServer", "http2xx", "Bld4Floor3rd", "a b"], sprig.snakecase(#)) => ["http_server","http_2xx","bld4_floor_3rd","a_b"]
        [sprig.kebabcase("FirstName"), sprig.camelcase("http_server"), sprig.camelcase("_a__b")] => ["first-name","HttpServer","_A_B"]
    "#,
    );
}

#[test]
fn arithmetic_converts_its_arguments() {
    check(
        r#"
        [sprig.add("1", 2.9, true, "x"), sprig.int("010"), sprig.int("1.5"), sprig.atoi("010"), sprig.toDecimal("17")] => [4,8,1,10,15]
        [sprig.div(7, 2), sprig.mod(7, 2), sprig.mul(2, "3"), sprig.biggest(1, "5"), sprig.round(1.2345, 2)] => [3,1,6,5,1.23]
        [sprig.addf(0.1, 0.2), sprig.mulf(1.1, 1.1), sprig.divf(2, 3), sprig.subf(0.3, 0.1)] => [0.3,1.21,0.6666666666666667,0.2]
        [sprig.until(-2), sprig.untilStep(1, 6, 2), sprig.untilStep(1, 6, 0), sprig.seq(3, 1)] => [[0,-1],[1,3,5],[],"3 2 1"]
        sprig.div(1, "x") => ! divide by zero
    "#,
    );
}

#[test]
fn defaults_treat_zero_values_as_empty() {
    check(
        r#"
        [sprig.default("d", ""), sprig.default("d", "0"), sprig.coalesce(0, nil, [], 2), sprig.ternary(1, 2, false)] => ["d","0",2,2]
        [sprig.all(1, ""), sprig.any(1, ""), sprig.empty({}), sprig.kindOf([]), sprig.deepEqual(1, 1.0)] => [false,true,true,"slice",false]
        [sprig.fromJson("{"), sprig.toRawJson("<") == '"<"'] => [null,true]
        sprig.mustFromJson("{") => ! invalid JSON
        sprig.fail("no good") => ! no good
    "#,
    );
}

#[test]
fn lists_and_maps_are_never_changed_in_place() {
    check(
        r#"
        [sprig.mustAppend([1], 2), sprig.prepend([1], 2), sprig.rest(1..3), sprig.initial(1..3)] => [[1,2],[2,1],[2,3],[1,2]]
        [sprig.without(1..3, 2), sprig.compact([0, "a"]), sprig.chunk(2, 1..3), sprig.slice(1..3, 1)] => [[1,3],["a"],[[1,2],[3]],[2,3]]
        let d = sprig.dict("a", 1, "b"); [sprig.set(d, "a", 2), sprig.omit(d, "a"), sprig.pick(d, "a")] => [{"a":2,"b":""},{"b":""},{"a":1}]
        sprig.merge({a: 1, b: {c: ""}}, {a: 2, b: {c: 3, d: 4}}) => {"a":1,"b":{"c":3,"d":4}}
        sprig.mergeOverwrite({a: 1, b: {c: 2}}, {a: 0, b: {d: 4}}) => {"a":0,"b":{"c":2,"d":4}}
        [sprig.dig("a", "b", 0, {a: {b: 1}}), sprig.dig("x", 0, {}), sprig.get({}, "a"), sprig.pluck("a", {a: 1}, {})] => [1,0,"",[1]]
    "#,
    );
}

#[test]
fn dates_take_times_and_unix_seconds() {
    check(
        r#"
        [sprig.date("2006-01-02", 86400), sprig.dateInZone("15 MST", now(), "Asia/Tokyo")] => ["1970-01-02","21 JST"]
        sprig.date("2006", "1999-01-01T00:00:00Z") => 2024
        sprig.unixEpoch(sprig.dateModify("-1h", sprig.toDate("2006-01-02", "1970-01-02"))) => 82800
        [sprig.ago(date("2024-02-29")), sprig.duration("95"), sprig.durationRound("2400h5s")] => ["12h30m46s","1m35s","3mo"]
        sprig.mustDateModify("x", now()) => ! invalid duration
    "#,
    );
}

#[test]
fn patterns_find_replace_and_split() {
    check(
        r#"
        [sprig.regexFind(`\d+`, "a12b3"), sprig.regexFindAll(`\d+`, "a12b3", -1), sprig.regexMatch("(", "")] => ["12",["12","3"],false]
        [sprig.regexReplaceAll("a(x*)", "axxa", "${1}-"), sprig.regexReplaceAllLiteral("a", "ab", "$1")] => ["xx--","$1b"]
        [sprig.regexSplit(",", ",a,b", -1), sprig.regexSplit("", "abc", 2)] => [["","a","b"],["a","bc"]]
        sprig.regexQuoteMeta("1.2-[3]") => 1\.2-\[3\]
    "#,
    );
}

#[test]
fn encodings_and_checksums_give_the_standard_results() {
    check(
        r#"
        [sprig.b64dec(sprig.b64enc("hi")), sprig.b32enc("hi"), sprig.b32dec("NBUQ===="), sprig.adler32sum("abc")] => ["hi","NBUQ====","hi","38600999"]
        [sprig.sha1sum("abc")[:8], sprig.sha256sum("abc")[:8], sprig.sha512sum("abc")[:8]] => ["a9993e36","ba7816bf","ddaf35a1"]
        sprig.decryptAES("key", sprig.encryptAES("key", "some text, longer than a block")) => some text, longer than a block
        sprig.decryptAES("key", "AAAA") => ! cannot decrypt
    "#,
    );
}

#[test]
fn paths_and_urls_come_apart() {
    check(
        r#"
        let p = "a/b/../c.tar.gz"; [sprig.base(p), sprig.dir(p), sprig.ext(p), sprig.clean("/../x/"), sprig.isAbs(p)] => ["c.tar.gz","a",".gz","/x",false]
        values(sprig.urlParse("HTTP://u@[::1]:80/a%20b?q=1#f")) => ["f","[::1]:80","::1","","/a b","q=1","http","u"]
        sprig.urlJoin({scheme: "s3", host: "b", path: "a b", query: "v=1"}) => s3://b/a%20b?v=1
        sprig.urlParse("http://h/%zz") => ! invalid URL escape
    "#,
    );
}

#[test]
fn version_ranges_follow_masterminds() {
    check(
        r#"
        filter(["1.1.9", "v1.2", "1.3.0", "2.0.0", "1.4.0-rc1"], sprig.semverCompare("^1.2", #)) => ["v1.2","1.3.0"]
        filter(["1.1.0", "1.4.9", "1.5.0", "3.0.1"], sprig.semverCompare("1.2 - 1.4 || ~3.0", #)) => ["1.4.9","3.0.1"]
        sprig.semverCompare(">1.0.0-beta.9", "1.0.0-beta.10") => true
        let v = sprig.semver("v1.2.3-a+b"); [v, v.Minor(), v.Prerelease(), v.IncMinor(), v.LessThan(v.IncPatch())] => ["1.2.3-a+b",2,"a","1.3.0",true]
        sprig.semverCompare("?", "1") => ! improper constraint
    "#,
    );
}

#[test]
fn random_values_have_their_shape_and_follow_the_seed() {
    check(
        r#"
        sprig.uuidv4() matches `^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$` => true
        [sprig.randAlpha(50) matches `^[a-zA-Z]{50}$`, len(sprig.randBytes(3)), sprig.uuidv4() != sprig.uuidv4()] => [true,4,true]
        map(1..200, sprig.randInt(-1, 2)) | uniq() | sort() => [-1,0,1]
        sprig.shuffle("abcdef") | split("") | sort() | join() => abcdef
    "#,
    );
    assert_eq!(evaluate("sprig.randAlphaNum(20)"), evaluate("sprig.randAlphaNum(20)"));
}

#[test]
fn the_environment_the_network_and_key_generation_are_refused() {
    check(
        r#"
        sprig.env("HOME") => ! unknown name sprig.env
        sprig.getHostByName("a") => ! sprig.getHostByName is not supported
        sprig.genPrivateKey("rsa") => ! sprig.genPrivateKey is not supported
    "#,
    );
}
