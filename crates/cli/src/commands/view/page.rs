//! The page: the committed bundle, and for a standalone one the answers that it will ask for.

use anyhow::Result;
use serde::Deserialize;

use super::api::{By, Question, Topic, Viewer};
use super::secret;

const SCRIPT: &str = include_str!("../../../../../viewer/dist/viewer.js");
const STYLE: &str = include_str!("../../../../../viewer/dist/viewer.css");

/// The most bytes of answers in a standalone page, so that it can be sent by mail.
const MOST_BYTES: usize = 8 << 20;
/// The most nodes in each of its flame graphs.
const MOST_NODES: usize = 4000;
/// Its inverted ones leave out nodes that are narrower than one part in so many.
pub const RESOLUTION: u32 = 5000;
/// For how many functions of each metric it has callers and callees.
const MOST_FUNCTIONS: usize = 40;

/// With no `<`, no name can end the element that holds it.
const LESS: &str = "\\u003c";

/// Only our own script and style may run, and nothing may be fetched but from `connect`.
fn html(connect: &str, answers: &str) -> Result<String> {
    let nonce = secret()?;
    Ok(format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; img-src data:; connect-src '{connect}'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Emberline</title>
<link rel="icon" href="data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 8 8'%3E%3Cpath fill='%23e8590c' d='M0 6h8v2H0zM1 3h5v2H1zM2 0h2v2H2z'/%3E%3C/svg%3E">
<style nonce="{nonce}">{STYLE}</style>
<body>
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="answers">{answers}</script>
<script nonce="{nonce}">{SCRIPT}</script>
"#
    ))
}

pub fn served() -> Result<String> {
    html("self", "null")
}

/// Answers in order of their worth, for as long as they fit.
struct Answers {
    viewer: &'static Viewer,
    /// A JSON array, but for its end.
    entries: String,
}

impl Answers {
    fn add(&mut self, topic: Topic, question: &Question) -> Result<String> {
        let answer = self.viewer.answer(topic, question)?;
        let (asked, before) = (serde_json::to_string(&(topic, question))?, self.entries.len());
        self.entries.push(if before == 0 { '[' } else { ',' });
        self.entries.extend(["[", &asked.replace('<', LESS), ",", &answer.replace('<', LESS), "]"]);
        if self.entries.len() > MOST_BYTES {
            self.entries.truncate(before);
        }
        Ok(answer)
    }

    fn is_full(&self) -> bool {
        self.entries.len() > MOST_BYTES / 32 * 31
    }
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Listed {
    rows: Vec<Named>,
}

fn names(list: &[Named]) -> impl Iterator<Item = String> {
    list.iter().map(|one| one.name.clone())
}

pub fn standalone(viewer: &'static Viewer) -> Result<String> {
    let mut answers = Answers { viewer, entries: String::new() };
    let plain = Question::default();
    for topic in [Topic::About, Topic::Summary, Topic::Kernels, Topic::Frames, Topic::Memory] {
        answers.add(topic, &plain)?;
    }
    let metrics: Vec<Named> = serde_json::from_str(&answers.add(Topic::Metrics, &plain)?)?;
    let questions = |by| {
        let question = move |metric| Question {
            metric: Some(metric),
            by,
            nodes: Some(MOST_NODES),
            ..Question::default()
        };
        names(&metrics).map(question)
    };
    for by in [By::Function, By::Line, By::Address] {
        let mut functions = Vec::new();
        for (inverted, swapped) in [(false, false), (true, false), (false, true), (true, true)] {
            for question in questions(by).filter(|_| !swapped || viewer.has_baseline()) {
                if answers.is_full() {
                    break;
                }
                answers.add(Topic::Flame, &Question { inverted, swapped, ..question.clone() })?;
                if inverted || swapped {
                    continue;
                }
                let listed = answers.add(Topic::Functions, &question)?;
                if by == By::Function {
                    let listed: Listed = serde_json::from_str(&listed)?;
                    let named = |name| Question { function: Some(name), ..question.clone() };
                    functions.extend(names(&listed.rows).take(MOST_FUNCTIONS).map(named));
                }
            }
        }
        for question in &functions {
            if !answers.is_full() {
                answers.add(Topic::Function, question)?;
            }
        }
    }
    html("none", &(answers.entries + "]"))
}
