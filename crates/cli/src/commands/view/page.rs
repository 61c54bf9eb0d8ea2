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
/// How many questions are answered at once.
const AT_ONCE: usize = 8;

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
    entries: Vec<String>,
    bytes: usize,
}

impl Answers {
    /// Asks until the page is full, and gives the answers, whether or not they fit.
    fn add(&mut self, questions: &[(Topic, Question)]) -> Result<Vec<String>> {
        let (viewer, mut answers) = (self.viewer, Vec::new());
        let ask = |asked @ (topic, question): &(Topic, Question)| -> Result<_> {
            let answer = viewer.answer(*topic, question)?;
            // With no `<`, no name can end the element that holds it.
            let entry = format!("[{},{answer}]", serde_json::to_string(asked)?);
            Ok((entry.replace('<', "\\u003c"), answer))
        };
        for some in questions.chunks(AT_ONCE) {
            if self.bytes > MOST_BYTES / 32 * 31 {
                break;
            }
            // A pool's thread could take up a question while it builds the tree that this waits for.
            let results: Vec<_> = std::thread::scope(|scope| {
                let threads: Vec<_> = some.iter().map(|one| scope.spawn(|| ask(one))).collect();
                threads.into_iter().map(|thread| thread.join()).collect()
            });
            for result in results {
                let (entry, answer) =
                    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                if self.bytes + entry.len() <= MOST_BYTES {
                    self.bytes += entry.len();
                    self.entries.push(entry);
                }
                answers.push(answer);
            }
        }
        Ok(answers)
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

pub fn standalone(viewer: &'static Viewer) -> Result<String> {
    use Topic::*;
    let mut answers = Answers { viewer, entries: Vec::new(), bytes: 0 };
    let first = [Metrics, About, Summary, Kernels, Frames, Memory];
    let first = answers.add(&first.map(|topic| (topic, Question::default())))?;
    let metrics: Vec<Named> = serde_json::from_str(&first[0])?;
    let of_each_metric = |topic, like: Question| -> Vec<_> {
        let nodes = Some(MOST_NODES);
        let question = |name: &str| Question { metric: Some(name.into()), nodes, ..like.clone() };
        metrics.iter().map(|metric| (topic, question(&metric.name))).collect()
    };
    for by in [By::Function, By::Line, By::Address] {
        let plain = Question { by, ..Question::default() };
        let lists = of_each_metric(Functions, plain.clone());
        let listed = answers.add(&lists)?;
        for (inverted, swapped) in [(false, false), (true, false), (false, true), (true, true)] {
            if !swapped || viewer.has_baseline() {
                answers
                    .add(&of_each_metric(Flame, Question { inverted, swapped, ..plain.clone() }))?;
            }
        }
        for ((_, question), listed) in lists.iter().zip(listed).filter(|_| by == By::Function) {
            let rows = serde_json::from_str::<Listed>(&listed)?.rows.into_iter();
            let about = |row: Named| Question { function: Some(row.name), ..question.clone() };
            let questions = rows.take(MOST_FUNCTIONS).map(|row| (Function, about(row)));
            answers.add(&Vec::from_iter(questions))?;
        }
    }
    html("none", &format!("[{}]", answers.entries.join(",")))
}
