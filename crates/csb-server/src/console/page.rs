//! The page's files, as they are written: there is no build step.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! files {
    ($($media_type:literal: $($name:literal)+;)+) => {
        [$($((
            concat!("/", $name),
            concat!($media_type, "; charset=utf-8"),
            include_str!(concat!("../../assets/console/", $name)),
        )),+),+]
    };
}

/// They hold nothing of the home's, so they need no secret.
pub(super) fn router() -> Router {
    let files = files! {
        "text/html": "index.html";
        "image/svg+xml": "mark.svg";
        "text/css": "page.css" "parts.css";
        "text/javascript": "api.js" "approval.js" "chinese.js" "conflict.js" "dialog.js" "dom.js"
            "english.js" "fields.js" "grant-form.js" "grants.js" "inbox.js" "main.js" "mapping.js"
            "parts.js" "phrases.js" "rule-fields.js" "setup.js" "signed.js" "stop.js" "store.js"
            "terms.js" "work.js";
    };
    files
        .into_iter()
        .fold(Router::new(), |router, (path, media_type, text)| {
            let serve = move || async move { ([(CONTENT_TYPE, media_type)], text) };
            router.route(path.trim_end_matches("index.html"), get(serve))
        })
}
