//! A browser without the browser: for what pages say, and how quickly.

use reqwest::Method;

use crate::{Api, Reply, Server};

/// Makes requests as a browser does: with its cookie, and saying where a form came from.
pub struct Visitor {
    api: Api,
    pub cookie: String,
}

pub const EMAIL: &str = "admin@example.com";
pub const PASSWORD: &str = "a long enough password";

impl Visitor {
    pub fn of(server: &Server) -> Self {
        Self { api: server.api.with_token(None), cookie: String::new() }
    }

    pub fn first_admin(server: &mut Server) -> Self {
        let key = server.process.printed_after("/setup?key=");
        let mut visitor = Self::of(server);
        assert_eq!(visitor.set_up(&key, PASSWORD).status, 303);
        visitor
    }

    pub fn set_up(&mut self, key: &str, password: &str) -> Reply {
        let form =
            [("key", key), ("organisation", "Lab"), ("email", EMAIL), ("password", password)];
        self.submit("/setup", &form)
    }

    pub fn open(&mut self, path: &str) -> Reply {
        self.send(self.api.request(Method::GET, path))
    }

    /// As it would travel to a browser.
    pub fn compressed_bytes(&self, path: &str) -> usize {
        let request = self.api.request(Method::GET, path).header("accept-encoding", "gzip");
        let response =
            request.header("cookie", &self.cookie).send().and_then(|r| r.error_for_status());
        response.and_then(|response| response.bytes()).expect("the server answers").len()
    }

    pub fn submit(&mut self, path: &str, form: &[(&str, &str)]) -> Reply {
        self.submit_with(("sec-fetch-site", "same-origin"), path, form)
    }

    pub fn submit_with(
        &mut self,
        header: (&str, &str),
        path: &str,
        form: &[(&str, &str)],
    ) -> Reply {
        self.send(self.api.request(Method::POST, path).header(header.0, header.1).form(form))
    }

    fn send(&mut self, request: reqwest::blocking::RequestBuilder) -> Reply {
        let reply = Reply::to(request.header("cookie", &self.cookie));
        if let Some((cookie, _)) = reply.header("set-cookie").split_once(';') {
            self.cookie = cookie.to_owned();
        }
        reply
    }
}
