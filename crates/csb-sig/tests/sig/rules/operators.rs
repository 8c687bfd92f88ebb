//! Each operator, on the values that pass it and the ones that nearly do.

use super::*;

#[track_caller]
fn sorts(operators: Value, passing: Value, failing: Value) {
    let chain = chain(&[on_x(operators.clone())]);
    for (values, passes) in [(passing, true), (failing, false)] {
        for value in values.as_array().unwrap() {
            let outcome = chain.allow(Some(&asking("a", json!({"x": value}))), &executor());
            assert_eq!(
                outcome.is_ok(),
                passes,
                "{value} by {operators}: {outcome:?}"
            );
            if !passes {
                violates(outcome, &["rule 1: \"args.x"]);
            }
        }
    }
}

#[test]
fn comparisons_coerce_nothing() {
    sorts(json!({}), json!([null, 0, "", [], {"a": [1]}]), json!([]));
    sorts(
        json!({"min": 1, "max": 500}),
        json!([1, 500, 500.0, 5e2, 1.5]),
        json!([0, -1, 500.000_000_1, "500", " 5", "NaN", [5], {"a": 5}, true, null]),
    );
    sorts(
        json!({"min": 0}),
        json!([0, -0.0, 1e300]),
        json!([-5e-324, false]),
    );
    sorts(
        json!({"one_of": [1, "1.0", "a\"\n", null, true, {"b": 1, "a": [2]}]}),
        json!([1.0, "1.0", "a\"\n", null, true, {"a": [2.0], "b": 1}]),
        json!(["1", "null", "true", false, [1], {"a": [2]}, "a\""]),
    );
    sorts(
        json!({"one_of": ["é"]}),
        json!(["é"]),
        json!(["e\u{301}", "É", "é "]),
    );
    sorts(json!({"one_of": []}), json!([]), json!([null, []]));
    sorts(
        json!({"prefix": "repo/docs"}),
        json!(["repo/docs", "repo/docs/a"]),
        json!([
            "repo/docs2",
            "repo/docs/../a",
            "repo/docs/%2e%2e",
            ["repo/docs"]
        ]),
    );
}

#[test]
fn optional_passes_only_what_is_absent_or_null() {
    let optional = json!({"optional": true, "max": 5});
    sorts(
        optional.clone(),
        json!([null, 5]),
        json!([6, "", false, "null"]),
    );
    assert!(allow(&on_x(optional), &asking("a", json!({}))).is_ok());
    sorts(
        json!({"optional": false, "max": 5}),
        json!([5]),
        json!([null]),
    );
    for required in [json!({}), json!({"optional": false})] {
        let outcome = allow(&on_x(required), &asking("a", json!({})));
        violates(outcome, &["\"args.x\" is missing"]);
    }
}

#[test]
fn a_glob_matches_whole_and_its_star_spans_no_gap() {
    sorts(
        json!({"glob": "ord-*"}),
        json!(["ord-", "ord-1", "ord-订单/../*"]),
        json!([
            "xord-1",
            "ORD-1",
            "ord",
            "ord-1 ",
            "ord-1 or 2",
            "ord-1\n",
            "ord-\t",
            "ord-\0",
            "ord-\u{7f}",
            "ord-\u{85}",
            "ord-\u{a0}",
            "ord-\u{2028}",
            "ord-\u{3000}",
            5,
            ["ord-1"]
        ]),
    );
    sorts(
        json!({"glob": "git log *"}),
        json!(["git log -1", "git log "]),
        json!(["git log", "git\tlog -1", "git  log -1", "git log -1 -p"]),
    );
    sorts(json!({"glob": "ab*ba"}), json!(["abba"]), json!(["aba"]));
    sorts(
        json!({"glob": "a?[b].\\*"}),
        json!(["a?[b].\\c"]),
        json!(["axb.*"]),
    );
    sorts(json!({"glob": ""}), json!([""]), json!(["a", null]));
}

#[test]
fn a_length_counts_scalar_values_or_items() {
    sorts(
        json!({"max_length": 2}),
        json!(["", "🌸🌸", "\n\"", "e\u{301}", [], [[1, 2, 3], "long"]]),
        json!(["abc", "e\u{301}e", [1, 2, 3], 1, {}, null, true]),
    );
}

#[test]
fn a_posix_path_stays_below_its_root() {
    for root in ["/srv/data", "/srv/data/"] {
        sorts(
            json!({"path": root}),
            json!([
                "/srv/data",
                "/srv/data/",
                "/srv/data//a",
                "/srv/data/a b",
                "/srv/data/.git",
                "/srv/data/a..b",
                "/srv/data/...",
                "/srv/data/%2e%2e",
                "/srv/data/a:b.",
                "/srv/data/a\\b"
            ]),
            json!([
                "/srv/database",
                "/srv",
                "srv/data",
                "/SRV/data",
                "//srv/data",
                "/srv/data\\a",
                "",
                "/srv/data/..",
                "/srv/data/../data/a",
                "/srv/data/./a",
                "/srv/data/a\\..\\..\\b",
                "/srv/data/a\0",
                " /srv/data",
                "~/srv/data",
                "file:///srv/data",
                ["/srv/data"]
            ]),
        );
    }
    sorts(
        json!({"path": "/"}),
        json!(["/", "/a"]),
        json!(["a", "/..", "C:\\"]),
    );
    for root in ["/café", "/cafe\u{301}"] {
        let failing = json!(["/cafe/a", "/ｃafé/a", "/café\u{301}/a", "/café／a"]);
        sorts(
            json!({"path": root}),
            json!(["/café/a", "/cafe\u{301}/a"]),
            failing,
        );
    }
}

#[test]
fn a_windows_path_stays_below_its_root() {
    sorts(
        json!({"path": r"C:\data"}),
        json!([
            r"C:\data",
            r"c:\data\a.txt",
            "C:/data/a",
            r"C:\data/a\",
            r"C:\data\console"
        ]),
        json!([
            r"C:\database",
            r"D:\data",
            r"C:data",
            r"\data",
            "/data",
            r"data\a",
            "C:",
            "数",
            r"C:\data\..\a",
            "C:/data/../a",
            r"C:\data\.\a",
            r"C:\data\.. \a",
            r"C:\data\...",
            r"C:\data\a.",
            r"C:\data\a ",
            r"C:\data\a.\b",
            r"C:\data\a:stream",
            r"C:\data\D:\a",
            r"C:\data\nul",
            r"C:\data\Con.txt",
            r"C:\data\COM1",
            r"\\?\C:\data",
            "C:\\data\\a\0"
        ]),
    );
    sorts(
        json!({"path": "C:/"}),
        json!([r"C:\", r"C:\a"]),
        json!(["C:a", r"D:\"]),
    );
    sorts(
        json!({"path": r"\\host\share"}),
        json!([r"\\host\share", r"\\host\share\a"]),
        json!([
            r"\\host\shared",
            r"\\host\share\..\c$",
            r"\host\share",
            r"\\other\share"
        ]),
    );
}

#[test]
fn a_url_has_its_bases_scheme_host_port_and_folder() {
    let at = |rests: &[&str]| Value::from_iter(rests.iter().map(|it| format!("https://{it}")));
    let base = json!({"url": ["https://example.com/api"]});
    sorts(
        base.clone(),
        at(&[
            "example.com/api",
            "example.com/api/",
            "EXAMPLE.com:443/api/a",
            "ｅxample。com/api",
            "example.com/api/a..b/@c",
            "example.com/api?next=/../%2f@a",
            "example.com/api#/..",
        ]),
        at(&[
            "example.com",
            "example.com/apix",
            "example.com/API",
            "example.com//api",
            "example.com/%61pi",
            "example.com?/api",
            "example.com#/api",
            "example.com:8443/api",
            "example.com./api",
            "a.example.com/api",
            "example.com.evil.test/api",
            "/example.com/api",
            "user@example.com/api",
            "@example.com/api",
            "example.com@evil.test/api",
            "evil.test\\@example.com/api",
            "evil.test#@example.com/api",
            "ex%61mple.com/api",
            "example.com\\api",
            "example.com/api/a\\b",
            "example.com/api?a\\b",
            "exam\tple.com/api",
            "example.com/api/a b",
            "example.com/api?a\n",
            "example.com/api/\0",
            "example.com/api/../api",
            "example.com/api/./a",
            "example.com/api/a/%2E%2e",
            "example.com/api/a/.%2e?b",
            "example.com/api/..;/a",
            "example.com/api/%252e%252e/a",
            "example.com/api/%25%32%65%252%65/a",
            "example.com/api/..%25%32%66a",
            "example.com/api/..%3b/a",
            "example.com/api/..%00/a",
            "example.com/api/..%20/a",
            "example.com/api/a%2Fb",
            "example.com/api/a%2fb",
            "example.com/api/a%5Cb",
        ]),
    );
    sorts(
        base,
        json!(["HTTPS://example.com/api"]),
        json!([
            "http://example.com/api",
            "http://example.com:443/api",
            "https:example.com/api",
            "https:/example.com/api",
            "//example.com/api",
            "example.com/api",
            "/api",
            "",
            1,
            " https://example.com/api",
            "blob:https://example.com/api",
            "https:evil.test/://example.com/api"
        ]),
    );
    sorts(
        json!({"url": ["https://*.example.com", "https://例子.test:8443/文档/"]}),
        at(&[
            "a.example.com",
            "a.b-c.example.com/d",
            "文.example.com",
            "例子.test:8443/文档",
            "xn--fsqu00a.test:8443/%E6%96%87%E6%A1%A3/a",
        ]),
        at(&[
            "example.com",
            ".example.com",
            "a..example.com",
            "aexample.com",
            "*.example.com",
            "evil.test;.example.com",
            "evil.test/.example.com",
            "evil.test?.example.com",
            "evil.test／.example.com",
            "a.example.com:8443",
            "例子.test/文档",
        ]),
    );
    sorts(
        json!({"url": ["http://192.0.2.1", "http://[2001:db8::1]", "s3://bucket/logs"]}),
        json!([
            "http://0xc0.0.2.1:80/a",
            "http://[2001:DB8:0::1]/",
            "s3://bucket/logs/a"
        ]),
        json!([
            "http://192.0.2.10",
            "http://192.0.2.1.evil.test",
            "s3://bucket2/logs"
        ]),
    );
}

#[test]
fn each_and_fields_reach_into_lists_and_objects() {
    sorts(
        json!({"each": {"max": 5}, "max_length": 2}),
        json!([[], [5, 1]]),
        json!([[1, 6], [1, 1, 1], [null], [[1]], 1, "", {"0": 1}, null]),
    );
    sorts(
        json!({"each": {"optional": true, "max": 5}}),
        json!([[null, 1]]),
        json!([null]),
    );
    sorts(
        json!({"fields": {"n": {"max": 5}, "note": {"optional": true}}}),
        json!([{"n": 5}, {"n": 5, "note": [1]}]),
        json!([{}, {"note": 1}, {"n": 6}, {"n": 5, "N": 6}, {"n": 5, "m": null}, [], null]),
    );
    sorts(json!({"fields": {}}), json!([{}]), json!([{"a": 1}, []]));
}

#[test]
fn a_resource_takes_operators_and_with_none_has_no_gap() {
    let ask = |operators: Value, resource| {
        let rule = with(json!({"action": "a"}), json!({"resource": operators}));
        allow(
            &json!({"rules": [rule]}),
            &Instruction::new(resource, "a").unwrap(),
        )
    };
    for none in [Value::Null, json!({}), json!({"optional": true})] {
        assert!(ask(none.clone(), "订单/1").is_ok());
        for resource in ["a b", "a\n", "a\u{3000}", "a\u{1b}"] {
            violates(
                ask(none.clone(), resource),
                &["\"resource\"", "white space"],
            );
        }
    }
    assert!(ask(json!({"one_of": ["my docs/"]}), "my docs").is_ok());
    assert!(ask(json!({"path": "/srv"}), "/srv/my docs").is_ok());
    assert!(
        ask(
            json!({"url": ["https://example.com"]}),
            "https://example.com/a"
        )
        .is_ok()
    );
    for operators in [
        json!({"glob": "b*"}),
        json!({"max": 9}),
        json!({"each": {}}),
    ] {
        violates(ask(operators, "5"), &["\"resource\" is \"5\""]);
    }
}
