//! An HTTP server on loopback that answers as a test tells it to.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tiny_http::{Header, Response, Server};

/// In every URL, so that tests can look for leaks.
pub(crate) const URL_SECRET: &str = "s3cr3t-token";

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: String,
}

impl Request {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// A status, a body, and headers written `Name: value`.
pub(crate) type Reply = (u16, String, Vec<String>);

pub(crate) struct StandIn {
    server: Arc<Server>,
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl StandIn {
    pub(crate) fn start(mut answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let url = format!(
            "http://{}/hook/{URL_SECRET}?key={URL_SECRET}",
            server.server_addr()
        );
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (own, log) = (server.clone(), requests.clone());
        std::thread::spawn(move || {
            for mut incoming in own.incoming_requests() {
                let pair = |header: &Header| {
                    (
                        header.field.to_string().to_lowercase(),
                        header.value.to_string(),
                    )
                };
                let request = Request {
                    headers: incoming.headers().iter().map(pair).collect(),
                    body: std::io::read_to_string(incoming.as_reader()).unwrap(),
                };
                let (status, body, headers) = answer(&request);
                log.lock().unwrap().push(request);
                let mut response = Response::from_string(body).with_status_code(status);
                for header in headers {
                    response.add_header(header.parse::<Header>().unwrap());
                }
                let _ = incoming.respond(response);
            }
        });
        Self {
            server,
            url,
            requests,
        }
    }

    pub(crate) fn always(status: u16, body: &str, headers: &[&str]) -> Self {
        let reply = (
            status,
            body.to_owned(),
            headers.iter().map(|header| header.to_string()).collect(),
        );
        Self::start(move |_| Reply::clone(&reply))
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.server.unblock();
    }
}
