//! The viewer's server and its standalone page. `viewer/tests` drives the page in a browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use emberline_capture::*;
use serde_json::{Value, json};

use crate::support::{Lab, succeed};

struct Server {
    child: Child,
    address: String,
    token: String,
}

impl Server {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut url = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut url).unwrap();
        let parts: Vec<_> = url.split('/').collect();
        Self { child, address: parts[2].into(), token: parts[3].into() }
    }

    fn of(lab: &Lab, arguments: &[&str]) -> Self {
        Self::start(lab.emberline(&["view", "--no-open"]).args(arguments))
    }

    /// The status and the body.
    fn get(&self, host: &str, path: &str) -> (u16, String) {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn try_ask(&self, question: &str) -> (u16, String) {
        self.get(&self.address, &format!("/{}/api/{question}", self.token))
    }

    #[track_caller]
    fn ask(&self, question: &str) -> Value {
        let (status, body) = self.try_ask(question);
        assert_eq!(status, 200, "{question}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    fn source_of(&self, function: &str) -> Value {
        self.ask(&format!("function?metric=cpu-time&function={function}"))["source"].take()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A sample for each stack, a millisecond apart. Frames are joined by `;`, and are `FUNCTION` or
/// `FUNCTION@FILE`.
fn write_capture(lab: &Lab, name: &str, stacks: &[(impl AsRef<str>, u64)]) {
    write_with_events(lab, name, stacks, 0);
}

/// Each stack also has a sample of so many `other_events`, which are metrics of their own.
fn write_with_events(
    lab: &Lab,
    name: &str,
    stacks: &[(impl AsRef<str>, u64)],
    other_events: usize,
) {
    let file = std::fs::File::create(lab.path(name)).unwrap();
    let mut writer = Writer::new(file, Run { start: 1, ..Run::default() });
    let name = writer.name(name);
    let process = writer.add_process(Process { run: RunId(0), pid: 1, name, rank: None });
    let thread = writer.add_thread(Thread { process, tid: 1, name });
    let mut events =
        vec![writer.add_event(Event { name, unit: Unit::Nanoseconds, role: EventRole::Cpu })];
    for number in 0..other_events {
        let name = writer.name(&format!("event{number}"));
        events.push(writer.add_event(Event { name, unit: Unit::Count, role: EventRole::Other }));
    }
    for ((frames, weight), number) in stacks.iter().zip(1..) {
        let stack = frames.as_ref().split(';').fold(StackId::ROOT, |parent, frame| {
            let (function, file) = frame.split_once('@').unwrap_or((frame, ""));
            let at = Location { function: writer.name(function), file: writer.name(file), line: 1 };
            let frame = writer.frame_at(FrameKind::Native, at);
            writer.stack(parent, frame)
        });
        let (time, weight) = (number * 1_000_000, *weight);
        for &event in &events {
            writer.sample(Sample { time, thread, event, stack, count: 1, weight });
        }
    }
    writer.finish(Some(1)).unwrap();
}

/// The totals of one of a flame graph's `nodes`.
fn totals<'a>(nodes: &'a [Value], node: &'a Value) -> &'a Value {
    match &node[3] {
        Value::Null => totals(nodes, &nodes[node[1].as_u64().unwrap() as usize]),
        given => given,
    }
}

fn column(rows: &Value, keys: [&str; 2]) -> Value {
    rows.as_array().unwrap().iter().map(|row| json!(keys.map(|key| &row[key]))).collect()
}

#[test]
fn the_server_needs_its_token_and_a_loopback_name() {
    let lab = Lab::new();
    write_capture(&lab, "a.ember", &[("main", 5)]);
    let (server, other) = (Server::of(&lab, &["a.ember"]), Server::of(&lab, &["a.ember"]));
    assert!(server.address.starts_with("127.0.0.1:"));
    assert!(server.token.len() == 32 && server.token != other.token);
    let status = |host: &str, token: &str| {
        ["", "api/about"].map(|path| server.get(host, &format!("/{token}/{path}")).0)
    };
    // The near end of a tunnel may have any port.
    for host in [&server.address, "localhost:9", "LOCALHOST", "[::1]:8080"] {
        assert_eq!(status(host, &server.token), [200; 2], "{host}");
    }
    for host in ["example.test", "localhost.example.test", "127.0.0.1.example.test:80", ""] {
        assert_eq!(status(host, &server.token), [403; 2], "{host}");
    }
    for token in ["", "api", &other.token, &server.token[1..], &format!("{}0", server.token)] {
        assert_eq!(status("localhost", token), [403; 2], "{token}");
    }
    let port = server.address.split_once(':').unwrap().1;
    assert!(lab.error(&["view", "--port", port, "a.ember"]).contains("give another with --port"));
}

#[test]
fn source_comes_only_from_the_project_whatever_a_capture_names() {
    let lab = Lab::new();
    std::fs::create_dir_all(lab.path("project/src")).unwrap();
    let files = [
        ("project/src/a.c", "int own(), moved();"),
        ("project/.env", "hidden"),
        ("outside.c", "absolute climbing linked"),
    ];
    files.iter().for_each(|(name, text)| std::fs::write(lab.path(name), text).unwrap());
    std::os::unix::fs::symlink("../outside.c", lab.path("project/link.c")).unwrap();
    let absolute = format!("absolute@{}", lab.path("outside.c").display());
    let frames = [
        "own@src/a.c",
        "moved@/built/elsewhere/src/a.c",
        "namesake@/some/library/src/a.c",
        "hidden@.env",
        "climbing@../outside.c",
        "linked@link.c",
        "folder@src",
        &absolute,
    ];
    write_capture(&lab, "a.ember", &frames.map(|frame| (frame, 5)));
    let in_project = || {
        let mut command = lab.emberline(&["view", "--no-open", "../a.ember"]);
        command.current_dir(lab.path("project"));
        command
    };
    for server in
        [Server::start(&mut in_project()), Server::of(&lab, &["a.ember", "--source", "project"])]
    {
        for function in frames.map(|frame| frame.split_once('@').unwrap().0) {
            let source = server.source_of(function);
            let text = ["own", "moved"].contains(&function).then_some(files[0].1);
            assert_eq!(
                source["lines"],
                json!([{ "number": 1, "own": 5, "total": 5, "text": text }]),
                "{function}"
            );
        }
    }
    let at_home = Server::start(in_project().env("HOME", lab.path("project"))).source_of("own");
    assert!(at_home["lines"][0]["text"].is_null());
    assert!(at_home["problem"].as_str().unwrap().contains("--source"));
}

#[test]
fn recursion_counts_once_among_callers_and_callees() {
    let lab = Lab::new();
    write_capture(&lab, "a.ember", &[("main;f;f;f;g", 8), ("main;f;g;f;g", 4), ("main;g", 2)]);
    let server = Server::of(&lab, &["a.ember"]);
    let calls = server.ask("function?metric=cpu-time&function=f");
    let totals = |side: &str| column(&calls[side], ["name", "total"]);
    assert_eq!(totals("callers"), json!([["main", 12], ["f", 8], ["g", 4]]));
    assert_eq!(totals("callees"), json!([["g", 12], ["f", 8]]));
    assert_eq!(server.ask("flame?metric=cpu-time&search=F")["matched"], 12);
    assert_eq!(server.ask("flame?metric=cpu-time&search=g&from=1500000")["matched"], 6);
}

#[test]
fn a_baseline_is_matched_by_path_even_under_another_program_name() {
    let lab = Lab::new();
    write_capture(&lab, "old.ember", &[("main;kept", 10), ("main;gone", 7)]);
    write_capture(&lab, "new.ember", &[("main;kept", 30), ("main;added", 5)]);
    let server = Server::of(&lab, &["new.ember", "--baseline", "old.ember"]);
    let pairs = |question: &str| -> Value {
        let flame = server.ask(question);
        let name = |node: &Value| &flame["labels"][node[2].as_u64().unwrap() as usize]["name"];
        let nodes = flame["nodes"].as_array().unwrap();
        let first = |values: &Value| values[0].as_u64().unwrap_or(0);
        let pair = |node| json!([name(node), first(totals(nodes, node)), first(&node[5])]);
        nodes[2..].iter().map(pair).collect()
    };
    let (now, before) =
        (pairs("flame?metric=cpu-time"), pairs("flame?metric=cpu-time&swapped=true"));
    assert_eq!(now, json!([["main", 35, 17], ["kept", 30, 10], ["added", 5, 0]]));
    assert_eq!(before, json!([["main", 17, 35], ["kept", 10, 30], ["gone", 7, 0]]));
    let functions = column(&server.ask("functions?metric=cpu-time")["rows"], ["name", "ownBefore"]);
    assert_eq!(functions, json!([["kept", 10], ["gone", 7], ["added", 0], ["main", 0]]));
}

#[test]
fn a_baseline_from_another_folder_matches_line_for_line_and_namesakes_stay_apart() {
    let lab = Lab::new();
    write_capture(&lab, "old.ember", &[("f@/old/a.c", 1), ("g@x/b.c", 2), ("g@y/b.c", 3)]);
    write_capture(&lab, "new.ember", &[("f@/new/a.c", 30), ("g@x/b.c", 20), ("g@y/b.c", 10)]);
    let server = Server::of(&lab, &["new.ember", "--baseline", "old.ember"]);
    let rows = &server.ask("functions?metric=cpu-time&by=line")["rows"];
    assert_eq!(column(rows, ["own", "ownBefore"]), json!([[30, 1], [20, 2], [10, 3]]));
}

#[test]
fn senseless_questions_get_an_answer_or_a_reason_and_never_a_crash() {
    let lab = Lab::new();
    write_capture(&lab, "a.ember", &[("main", 5)]);
    let server = Server::of(&lab, &["a.ember"]);
    let (least, most) = (i64::MIN, i64::MAX);
    let times = [(least, most), (most, least), (most, most), (least, least), (5, 5)];
    for topic in ["summary", "window", "span", "flame", "functions", "kernels", "frames", "memory"]
    {
        for (from, to) in times {
            server.ask(&format!(
                "{topic}?from={from}&to={to}&at={from}&pixels=0&rows=0.9.1&track=0&row=7&pool=9&metric=cpu-time&zoom=z"
            ));
        }
    }
    for question in
        ["window?rows=9.0.1", "window?rows=x", "flame?metric=x", "span", "x", "about?to=x"]
    {
        let (status, reason) = server.try_ask(question);
        assert!(status == 400 && !reason.is_empty(), "{question}: {status}");
    }
}

#[test]
fn answers_and_the_standalone_page_stay_small_when_the_profile_is_not() {
    let lab = Lab::new();
    std::fs::write(lab.path("a.c"), "a line of private code").unwrap();
    let padding = "x".repeat(300);
    let stack = |number| (format!("main@a.c;f{}@a.c;g{number}{padding}@a.c", number % 200), 1);
    write_capture(&lab, "a.ember", &(0..40_000).map(stack).collect::<Vec<_>>());
    let server = Server::of(&lab, &["a.ember"]);
    let nodes = |question: &str| server.ask(question)["nodes"].take().as_array().unwrap().clone();
    let wide = nodes("flame?metric=cpu-time&pixels=1000");
    assert_eq!(wide.len(), 3 + 200);
    let key = wide[3][0].as_str().unwrap();
    assert_eq!(nodes(&format!("flame?metric=cpu-time&pixels=1000&zoom={key}")).len(), 4 + 200);
    assert_eq!(server.source_of("main")["lines"][0]["text"], "a line of private code");

    succeed(&mut lab.emberline(&["view", "a.ember", "-o", "page.html"]));
    let page = std::fs::read_to_string(lab.path("page.html")).unwrap();
    assert!((1 << 20..9 << 20).contains(&page.len()), "{} bytes", page.len());
    assert!(!page.contains("private code"));
}

#[test]
fn a_standalone_page_of_many_metrics_has_room_for_lines_inverted_graphs_and_callers() {
    let lab = Lab::new();
    let stack =
        |number: u64| (format!("main@a.c;f{}@a.c;g{number}@a.c", number % 200), 1000 + number);
    write_with_events(&lab, "a.ember", &(0..4000).map(stack).collect::<Vec<_>>(), 20);
    succeed(&mut lab.emberline(&["view", "a.ember", "-o", "page.html"]));
    let page = std::fs::read_to_string(lab.path("page.html")).unwrap();
    let answers = page.split_once(r#"id="answers">"#).unwrap().1.split_once('<').unwrap().0;
    let answers: Vec<((String, Value), Value)> = serde_json::from_str(answers).unwrap();
    let find = |wanted: &str, parts: Value| {
        let has_parts = |asked: &Value| {
            parts.as_object().unwrap().iter().all(|(key, value)| asked[key] == *value)
        };
        let found = answers.iter().find(|((topic, asked), _)| topic == wanted && has_parts(asked));
        &found.unwrap_or_else(|| panic!("no {wanted} for {parts}")).1
    };
    for (by, inverted) in [("function", false), ("function", true), ("line", false), ("line", true)]
    {
        let flame = find("flame", json!({ "by": by, "inverted": inverted }));
        assert!(flame["metrics"].as_array().unwrap().len() > 20);
        assert!(flame["nodes"].as_array().unwrap().len() >= 500);
    }
    let calls = find("function", json!({ "metric": "event19", "function": "g3999" }));
    assert_eq!(column(&calls["callers"], ["name", "total"]), json!([["f199", 4999]]));
}

#[test]
fn the_browser_is_given_the_url() {
    let mut lab = Lab::new();
    write_capture(&lab, "a.ember", &[("main", 5)]);
    let script = "mkfifo opened; printf '#!/bin/sh\\necho $1 >opened' >browser; chmod +x browser";
    succeed(&mut lab.command(&["sh", "-c", script]));
    lab.set("BROWSER", "./missing:./browser");
    let server = Server::start(&mut lab.emberline(&["view", "a.ember"]));
    let opened = std::fs::read_to_string(lab.path("opened")).unwrap();
    assert_eq!(opened.trim(), format!("http://{}/{}/", server.address, server.token));
}
