"""Each operator of a rule, with the values that pass it and those that fail."""

from collections.abc import Sequence

from case import ALLOWED, VIOLATION, Suite, ask
from signing import Json

Row = tuple[str, Json, Sequence[object], Sequence[object]]

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"

VALUES: list[Row] = [
    ("no operator passes any value", {}, ["a b", 0, False, None, [], {"a": 1}], []),
    (
        "one_of compares in JCS form",
        {"one_of": [1, "两", None, {"a": 1, "b": [2]}]},
        [1.0, "两", None, {"b": [2.0], "a": 1}],
        ["1", True, "两 ", [1], {"a": 1}],
    ),
    ("an empty one_of passes nothing", {"one_of": []}, [], ["", None]),
    (
        "min and max coerce nothing",
        {"min": 1, "max": 500},
        [1, 499.99, 500],
        [0.999, 500.000001, -1, "500", True, None, [500]],
    ),
    (
        "prefix goes by whole segments",
        {"prefix": "repo/docs"},
        ["repo/docs", "repo/docs/协议"],
        ["repo/docs2", "repo/docs/../keys", "repo/docs/%2e%2e/keys", ["repo/docs"]],
    ),
    ("optional passes null", {"optional": True, "max": 5}, [None, 5], [6, "", False]),
    ("optional as false changes nothing", {"optional": False, "max": 5}, [5], [None]),
    (
        "glob matches the whole string",
        {"glob": "ord-*"},
        ["ord-", "ord-7", "ord-订单/7"],
        ["ord", "x-ord-7", "ORD-7", 7, ["ord-7"]],
    ),
    (
        "a star stands for no white space or control character",
        {"glob": "*"},
        ["", "a;b"],
        ["a b", "a\n", "\ta", "a\x00", "a\x7f", "a\x85", "a\xa0b", "a\u2028b", "a\u3000b"],
    ),
    (
        "a glob may have several stars and its own spaces",
        {"glob": "git log a*b*b"},
        ["git log abb", "git log a1b2b3b"],
        ["git log ab", "git log abba", "git  log abb", "git\tlog abb", "git log a bb"],
    ),
    ("only a star is special in a glob", {"glob": "[a]?.\\*"}, ["[a]?.\\x"], ["ab.*", "[a]?.*"]),
    (
        "max_length counts scalar values or items",
        {"max_length": 4},
        ["", COMPOSED, "🌸🌸🌸🌸", [], [1, 2, 3, [4, 5]]],
        ["abcde", DECOMPOSED, [1, 2, 3, 4, 5], 1, {}, None],
    ),
    ("each checks every item", {"each": {"max": 5}}, [[], [1, 5]], [[1, 6], [None], [[1]], 1, {}]),
    (
        "fields checks members as args does",
        {"fields": {"id": {"glob": "u*"}, "note": {"optional": True}}},
        [{"id": "u1"}, {"id": "u1", "note": 1}],
        [{}, {"id": "x"}, {"id": "u1", "admin": True}, [], '{"id":"u1"}'],
    ),
    (
        "operators nest, and all must pass",
        {"max_length": 2, "each": {"fields": {"to": {"each": {"glob": "*@example.com"}}}}},
        [[{"to": ["a@example.com"]}, {"to": []}]],
        [[{"to": ["a@example.com", "a@example.org"]}], [{"to": []}] * 3],
    ),
]

PATHS: list[Row] = [
    (
        "a POSIX path lies at or below its root",
        {"path": "/srv/data"},
        ["/srv/data", "/srv/data/", "/srv/data/a b/..c", "/srv/data/a:b.", "/srv/data/%2e%2e"],
        ["/srv", "/srv/data2", "/SRV/data", "srv/data", "", "/srv/data\\a", ["/srv/data"]],
    ),
    (
        "a path has no NUL, and no dot segment between either kind of slash",
        {"path": "/srv/data/"},
        ["/srv/data/a"],
        [f"/srv/data/{rest}" for rest in ["a\x00", "..", "./a", "a/../b", "a\\..\\b", "a/..\\b"]],
    ),
    (
        "paths are compared in NFC",
        {"path": f"/srv/{DECOMPOSED}"},
        [f"/srv/{COMPOSED}/a", f"/srv/{DECOMPOSED}/a"],
        ["/srv/cafe/a", f"/\uff53rv/{COMPOSED}/a"],
    ),
    ("the root of all POSIX paths", {"path": "/"}, ["/", "/etc"], ["etc", "/..", "C:\\a"]),
    (
        "a Windows path takes either slash",
        {"path": "C:\\data"},
        ["C:\\data", "C:\\data\\a b.txt", "C:/data/a", "c:\\data\\a"],
        ["C:\\data2", "D:\\data", "C:data", "\\data", "/data", "C:\\data\\..\\a", "C:\\data/../a"],
    ),
    (
        "a Windows path has no stream, trailing dot or space, or device",
        {"path": "C:\\data"},
        ["C:\\data\\console"],
        [f"C:\\data\\{rest}" for rest in ["a:b", "a.", "a ", ".. \\a", "a.\\b", "NUL", "com1.txt"]],
    ),
]

API = "https://example.com/api"

URLS: list[Row] = [
    (
        "a URL has its base's scheme, host and port",
        {"url": API},
        [API, "HTTPS://EXAMPLE.com:443/api"],
        [
            "http://example.com/api",
            "https://example.com:8443/api",
            "https://example.com.example.org/api",
            "https://www.example.com/api",
            "//example.com/api",
            "/api",
            [API],
        ],
    ),
    (
        "a URL's path is below its base's by whole segments, with any query",
        {"url": [API]},
        [f"{API}/", f"{API}/v1/协议", f"{API}?a=1", f"{API}/a?next=%2f%5c/../b"],
        [f"{API}2", "https://example.com/", "https://example.com/API", "https://example.com?/api"],
    ),
    (
        "a URL has no user name",
        {"url": [API]},
        [f"{API}/@a"],
        ["https://a@example.com/api", "https://example.com@example.org/api"],
    ),
    (
        "a URL fails where parsers disagree",
        {"url": [API]},
        [f"{API}/..a"],
        [
            *(f"{API}/{rest}" for rest in ["a\\b", "a b", "a\n", "a\x00", "a%2fb", "a%5Cb"]),
            *(f"{API}/a/{dots}/b" for dots in [".", "..", "%2e%2E", ".%2e", "..;x"]),
            f" {API}",
            "https://exam\tple.com/api",
            "https:example.com/api",
        ],
    ),
    (
        "a star in a base stands for subdomains",
        {"url": ["https://*.example.com", "http://example.org:8080"]},
        ["https://a.example.com", "https://a.b.example.com/c", "http://example.org:8080/a"],
        [
            "https://example.com",
            "https://aexample.com",
            "https://example.org/.example.com",
            "https://example.org#.example.com",
            "http://example.org",
        ],
    ),
    (
        "hosts are compared after WHATWG parsing",
        {"url": ["https://bücher.example"]},
        ["https://xn--bcher-kva.example/a", "https://BÜCHER.example"],
        ["https://bucher.example"],
    ),
]


def cases(s: Suite) -> None:
    for name, operators, passing, failing in [*VALUES, *PATHS, *URLS]:
        c = s.case(name)
        c.use(c.grant(constraints={"rules": [{"action": "run", "args": {"x": operators}}]}))
        for values, expect in [(passing, ALLOWED), (failing, VIOLATION)]:
            for value in values:
                c.instruct(ask(x=value), expect)
