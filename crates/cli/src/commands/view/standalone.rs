//! The answers that a page with no server will ask for.

use std::fmt::{self, Display};

use anyhow::Result;
use serde::Deserialize;

use super::api::{By, Question, Topic, Viewer};

/// The most bytes of answers, so that the page can be sent by mail.
const MOST_BYTES: usize = 8 << 20;
/// A flame graph keeps so many nodes for each metric, and fewer if it would crowd out the rest.
const MOST_NODES: usize = 4000;
const LEAST_NODES: usize = 500;
/// An inverted one leaves out nodes that are narrower than one part in so many.
pub const RESOLUTION: u32 = 5000;
/// For how many functions of each metric there are callers and callees.
const MOST_FUNCTIONS: usize = 40;

/// A question and its answer, in JSON.
struct Entry([String; 2]);

impl Entry {
    fn new(viewer: &'static Viewer, topic: Topic, question: &Question) -> Result<Self> {
        let parts = [serde_json::to_string(&(topic, question))?, viewer.answer(topic, question)?];
        // With no `<`, no name can end the element that holds it.
        Ok(Self(
            parts.map(|part| if part.contains('<') { part.replace('<', "\\u003c") } else { part }),
        ))
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(String::len).sum()
    }

    fn answer<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        Ok(serde_json::from_str(&self.0[1])?)
    }
}

/// Answers in order of their worth, for as long as they fit. They display as a JSON array.
pub struct Answers {
    entries: Vec<Entry>,
    room: usize,
}

impl Display for Answers {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        for (Entry([asked, answer]), number) in self.entries.iter().zip(0..) {
            write!(output, "{}[{asked},{answer}]", if number == 0 { '[' } else { ',' })?;
        }
        output.write_str("]")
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

impl Answers {
    pub fn new(viewer: &'static Viewer) -> Result<Self> {
        use Topic::{About, Frames, Kernels, Memory, Metrics, Summary};
        let mut answers = Self { entries: Vec::new(), room: MOST_BYTES };
        let topics = [About, Metrics, Summary, Kernels, Frames, Memory];
        let first = at_once(topics, |topic| Entry::new(viewer, topic, &Question::default()))?;
        let metrics: Vec<Named> = first[1].answer()?;
        answers.extend(first);
        let mut taken = 0;
        for by in [By::Function, By::Line, By::Address] {
            // Each grouping is finer than the one before, so with less than half of its room little would fit.
            if answers.room < taken / 2 {
                break;
            }
            let room = answers.room;
            answers.add_grouping(viewer, by, &metrics)?;
            taken = room - answers.room;
        }
        Ok(answers)
    }

    fn add_grouping(&mut self, viewer: &'static Viewer, by: By, metrics: &[Named]) -> Result<()> {
        let sides = if viewer.has_baseline() { &[false, true][..] } else { &[false] };
        let graphs = sides.iter().flat_map(|&swapped| {
            [false, true].map(|inverted| Question { by, inverted, swapped, ..Question::default() })
        });
        let tables = metrics.iter().map(|Named { name }| Question {
            by,
            metric: Some(name.clone()),
            ..Question::default()
        });
        let share = self.room / (2 * sides.len() + 1);
        let mut groups = at_once(graphs.chain(tables), |question| match question.metric {
            None => flame(viewer, question, share),
            Some(_) => functions(viewer, question),
        })?;
        // Every graph and table comes first, and then the costliest function of each metric.
        groups.iter_mut().for_each(|group| group.reverse());
        (0..=MOST_FUNCTIONS).for_each(|_| self.extend(groups.iter_mut().filter_map(Vec::pop)));
        Ok(())
    }

    fn extend(&mut self, entries: impl IntoIterator<Item = Entry>) {
        for entry in entries {
            if let Some(room) = self.room.checked_sub(entry.bytes()) {
                self.room = room;
                self.entries.push(entry);
            }
        }
    }
}

/// One graph for all metrics, which takes at most `share` bytes unless it is the smallest.
fn flame(viewer: &'static Viewer, mut question: Question, share: usize) -> Result<Vec<Entry>> {
    let mut nodes = MOST_NODES;
    loop {
        question.nodes = Some(nodes);
        let entry = Entry::new(viewer, Topic::Flame, &question)?;
        if entry.bytes() <= share || nodes == LEAST_NODES {
            return Ok(vec![entry]);
        }
        nodes = LEAST_NODES.max(nodes * share / entry.bytes() * 2 / 3);
    }
}

/// The table of one metric, and the details of its first functions.
fn functions(viewer: &'static Viewer, question: Question) -> Result<Vec<Entry>> {
    let mut entries = vec![Entry::new(viewer, Topic::Functions, &question)?];
    if question.by == By::Function {
        for Named { name } in entries[0].answer::<Listed>()?.rows.into_iter().take(MOST_FUNCTIONS) {
            let question = Question { function: Some(name), ..question.clone() };
            entries.push(Entry::new(viewer, Topic::Function, &question)?);
        }
    }
    Ok(entries)
}

/// Gives each item a thread. Those of rayon could deadlock, since answers wait for one another's
/// caches, which are filled with its help.
fn at_once<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let spawn = |item| std::thread::Builder::new().spawn_scoped(scope, || work(item));
        let threads: Vec<_> = items.into_iter().map(spawn).collect::<Result<_, _>>()?;
        let join = |thread: std::thread::ScopedJoinHandle<_>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(join).collect()
    })
}
