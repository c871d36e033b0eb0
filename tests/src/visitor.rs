//! A browser without the browser: for what pages say, and how quickly.

use reqwest::Method;

use crate::{Api, Reply, Server};

/// Makes requests as a browser does: with its cookie, and saying where a form came from.
#[derive(Clone)]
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

    /// Accepts the invitation whose link ends this text.
    #[track_caller]
    pub fn invited(server: &Server, link: &str) -> Self {
        let (mut visitor, (_, key)) =
            (Self::of(server), link.trim().rsplit_once("key=").expect("a link"));
        let reply = visitor.submit("/invitation", &[("key", key), ("password", PASSWORD)]);
        assert_eq!(reply.status, 303, "{}", reply.text);
        visitor
    }

    pub fn sign_in(&mut self, email: &str, password: &str) -> Reply {
        self.submit("/sign-in", &[("email", email), ("password", password)])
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
        for line in reply.headers.get_all("set-cookie") {
            let (new, _) =
                line.to_str().ok().and_then(|line| line.split_once(';')).expect("a cookie");
            let name = |cookie: &str| cookie.split('=').next().map(str::to_owned);
            let others =
                self.cookie.split("; ").filter(|own| !own.is_empty() && name(own) != name(new));
            self.cookie = Vec::from_iter(others.chain([new])).join("; ");
        }
        reply
    }
}
