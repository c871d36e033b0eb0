//! A real headless Chromium, through chromedriver. WebDriver is a few JSON routes, and the log and
//! emulation commands that matter here are Chromium's own, so a client crate would add little.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{Api, Reply, Running, eventually};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// WebDriver's characters for keys.
pub mod key {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const LEFT: &str = "\u{e012}";
    pub const RIGHT: &str = "\u{e014}";
    pub const DOWN: &str = "\u{e015}";
}

/// Dropping it fails the test if anything logged an error to the console.
pub struct Browser {
    driver: Api,
    session: String,
    site: String,
    _process: Running,
}

fn chromium() -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let names = ["chromium", "chromium-browser", "google-chrome", "chrome"];
    let mut candidates =
        names.iter().flat_map(|name| env::split_paths(&path).map(move |dir| dir.join(name)));
    candidates.find(|file| file.is_file()).expect("Chromium is on PATH; `make test` installs it")
}

impl Browser {
    /// At 1440 by 900, in light mode, and in a time zone that is no whole number of hours from UTC.
    pub fn on(site: &str) -> Self {
        let mut process = Running::start(Command::new("chromedriver").arg("--port=0"));
        let port = process.printed_after("started successfully on port ");
        let driver = Api::new(&format!("http://127.0.0.1:{}", port.trim_end_matches('.')), None);
        // Its sandbox cannot run as root. It can resolve no name, so it reaches only the test's server.
        let arguments = [
            "--headless=new",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--hide-scrollbars",
            "--lang=en-US",
        ];
        let capabilities = json!({"capabilities": {"alwaysMatch": {
            "acceptInsecureCerts": true,
            "unhandledPromptBehavior": "accept",
            "goog:chromeOptions": {"binary": chromium(), "args": arguments},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }}});
        let id = driver.post("/session", &capabilities).json()["value"]["sessionId"].clone();
        let session = format!("/session/{}", id.as_str().expect("a session"));
        let browser = Self { driver, session, site: site.to_owned(), _process: process };
        browser.emulate("setTimezoneOverride", json!({"timezoneId": "Asia/Kolkata"}));
        browser.set_screen(1_440, 900, "light");
        browser
    }

    #[track_caller]
    fn send(&self, command: &str, body: Value) -> Value {
        self.driver.post(&format!("{}/{command}", self.session), &body).json()["value"].take()
    }

    fn emulate(&self, what: &str, params: Value) {
        self.send(
            "goog/cdp/execute",
            json!({"cmd": format!("Emulation.{what}"), "params": params}),
        );
    }

    pub fn set_screen(&self, width: u32, height: u32, scheme: &str) {
        let metrics =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.emulate("setDeviceMetricsOverride", metrics);
        self.emulate(
            "setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    #[track_caller]
    pub fn open(&self, path: &str) {
        self.send("url", json!({"url": format!("{}{path}", self.site)}));
    }

    pub fn back(&self) {
        self.send("back", json!({}));
    }

    /// Runs the body of a function, and waits for it if it returns a promise.
    #[track_caller]
    pub fn run(&self, script: &str, arguments: Value) -> Value {
        self.send("execute/sync", json!({"script": script, "args": arguments}))
    }

    #[track_caller]
    pub fn value(&self, expression: &str) -> Value {
        self.run(&format!("return {expression}"), json!([]))
    }

    /// Until the expression is true and no navigation is under way.
    #[track_caller]
    pub fn wait_for(&self, expression: &str) {
        let settled =
            "document.readyState == 'complete' && !document.body.classList.contains('busy')";
        let script =
            json!({"script": format!("return {settled} && Boolean({expression})"), "args": []});
        let path = format!("{}/execute/sync", self.session);
        eventually(
            || (expression, self.driver.post(&path, &script).text),
            |(_, text)| text == r#"{"value":true}"#,
        );
    }

    /// What each match shows, with its white space tidied.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = r"return [...document.querySelectorAll(arguments[0])]
            .map((match) => match.textContent.trim().replace(/\s+/g, ' '))";
        serde_json::from_value(self.run(script, json!([selector]))).expect("texts")
    }

    #[track_caller]
    pub fn wait_for_texts(&self, selector: &str, expected: &[&str]) {
        eventually(|| self.texts(selector), |texts| texts == expected);
        self.wait_for("true");
    }

    /// The first match whose text begins like this, once there is one.
    #[track_caller]
    fn find(&self, selector: &str, text: &str) -> Value {
        self.wait_for("true");
        let script = "return [...document.querySelectorAll(arguments[0])]
            .find((match) => match.textContent.trim().startsWith(arguments[1]))";
        let look = || (selector, text, self.run(script, json!([selector, text])));
        eventually(look, |(.., found)| found.is_object()).2
    }

    #[track_caller]
    fn send_to(&self, element: &Value, command: &str, body: Value) {
        let id = element[ELEMENT].as_str().expect("an element");
        self.send(&format!("element/{id}/{command}"), body);
    }

    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        self.send_to(&self.find(selector, text), "click", json!({}));
    }

    /// Focuses the first match, and types.
    #[track_caller]
    pub fn type_into(&self, selector: &str, keys: &str) {
        self.send_to(&self.find(selector, ""), "value", json!({"text": keys}));
    }

    /// To whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.send("actions", json!({"actions": [keyboard]}));
    }

    /// Sideways, between two distances in pixels from the element's middle.
    pub fn drag(&self, selector: &str, from_x: i32, to_x: i32) {
        let origin = self.find(selector, "");
        let move_to = |x: i32| json!({"type": "pointerMove", "origin": origin, "x": x, "y": 0});
        let button = |kind: &str| json!({"type": kind, "button": 0});
        let steps = [
            move_to(from_x),
            button("pointerDown"),
            move_to((from_x + to_x) / 2),
            move_to(to_x),
            button("pointerUp"),
        ];
        self.send(
            "actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}),
        );
    }

    /// As PNG.
    pub fn screenshot(&self) -> Vec<u8> {
        let reply = self.driver.get(&format!("{}/screenshot", self.session)).json();
        base64::prelude::BASE64_STANDARD
            .decode(reply["value"].as_str().expect("an image"))
            .expect("base64")
    }

    /// As PDF, on paper of this size in centimetres.
    pub fn print(&self, [width, height]: [f64; 2]) -> Vec<u8> {
        let pdf = self.send(
            "print",
            json!({"page": {"width": width, "height": height}, "shrinkToFit": false}),
        );
        base64::prelude::BASE64_STANDARD.decode(pdf.as_str().expect("a file")).expect("base64")
    }

    /// Those since the last call.
    pub fn console_errors(&self) -> Vec<Value> {
        serde_json::from_value(self.send("se/log", json!({"type": "browser"}))).expect("a list")
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let errors = self.console_errors();
        Reply::to(self.driver.request(Method::DELETE, &self.session));
        if std::thread::panicking() {
            eprintln!("--- the browser's console\n{errors:#?}");
        } else {
            assert!(errors.is_empty(), "the console has errors: {errors:#?}");
        }
    }
}
