//! Headless Chromium, driven over a pair of pipes. It can resolve no name, and opens no socket of its own to listen on.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: [&str; 8] = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
];

pub(crate) struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Value,
    serial: u32,
    folder: TempDir,
}

impl Browser {
    /// In a window of 1280 by 720.
    pub(crate) fn open(html: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("page.html"), html).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]).args(FLAGS);
        command.arg(format!("--user-data-dir={}", folder.path().display())).env("HOME", folder.path());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, answers, session: Value::Null, serial: 0, folder };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session =
            browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].take();
        let window = json!({"width": 1280, "height": 720, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", window);
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser.call("Runtime.enable", json!({}));
        browser.call("Page.enable", json!({}));
        let url = format!("file://{}/page.html", browser.folder.path().display());
        browser.call("Page.navigate", json!({"url": url}));
        while browser.value("location.protocol == 'file:' && document.readyState == 'complete'") != true {}
        browser
    }

    /// An exception in the page fails the test.
    pub(crate) fn call(&mut self, method: &str, params: Value) -> Value {
        self.serial += 1;
        let mut request = json!({"id": self.serial, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.process.stdin.as_mut().unwrap(), "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended; run make page-test, which installs it");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            assert_ne!(message["method"], "Runtime.exceptionThrown", "{message:#}");
            if message["id"] == self.serial {
                return message["result"].take();
            }
        }
    }

    pub(crate) fn value(&mut self, expression: &str) -> Value {
        let mut answer = self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer:#}");
        answer["result"]["value"].take()
    }

    pub(crate) fn text(&mut self, selector: &str) -> String {
        self.value(&format!("document.querySelector({selector:?}).textContent")).as_str().unwrap().into()
    }

    pub(crate) fn count(&mut self, selector: &str) -> u64 {
        self.value(&format!("document.querySelectorAll({selector:?}).length")).as_u64().unwrap()
    }

    pub(crate) fn press(&mut self, keys: &[&str]) {
        for key in keys {
            let (code, text) = match *key {
                "Tab" => (9, ""),
                "Enter" => (13, "\r"),
                _ => (0, ""),
            };
            for kind in ["keyDown", "keyUp"] {
                self.call(
                    "Input.dispatchKeyEvent",
                    json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text}),
                );
            }
        }
    }

    /// Moves the mouse to the middle of an element.
    pub(crate) fn point_at(&mut self, selector: &str) {
        let middle = "({x: box.x + box.width / 2, y: box.y + box.height / 2, type: 'mouseMoved'})";
        // The hosts are laid out only once a frame has been drawn.
        self.call("Page.captureScreenshot", json!({}));
        let event =
            self.value(&format!("(box => {middle})(document.querySelector({selector:?}).getBoundingClientRect())"));
        self.call("Input.dispatchMouseEvent", event);
    }
}

impl Drop for Browser {
    /// It ends when its pipe is closed.
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        _ = self.process.wait();
    }
}
