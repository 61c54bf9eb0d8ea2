//! Builds programs, records them, and reads what came of it.
#![allow(dead_code, reason = "each module uses a part")]

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::rc::Rc;

use serde_json::Value;

pub const EMBERLINE: &str = env!("CARGO_BIN_EXE_emberline");

/// Ends the test, with the reason, unless the `Option` holds something that it needs.
macro_rules! need {
    ($option:expr, $($reason:tt)*) => {
        match $option {
            Some(found) => found,
            None => return eprintln!("skipped: {}", format!($($reason)*)),
        }
    };
}

/// A path in the repository.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A file of `tests/workloads`.
pub fn workload(name: &str) -> String {
    project("tests/workloads").join(name).to_str().unwrap().into()
}

/// Something that `scripts/install-tools` has installed.
pub fn tool(path: &str) -> Option<String> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache = || {
        Some(
            variable("XDG_CACHE_HOME")
                .or_else(|| Some(variable("HOME")?.join(".cache")))?
                .join("emberline-test-tools"),
        )
    };
    let path = variable("EMBERLINE_TEST_TOOLS").or_else(cache)?.join(path);
    path.exists().then(|| path.to_str().unwrap().into())
}

/// A program on the `PATH`.
pub fn program(name: &str) -> Option<String> {
    let mut paths = std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .collect::<Vec<_>>()
        .into_iter();
    paths.find(|path| path.is_file()).map(|path| path.to_str().unwrap().into())
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// Runs `command`, which must succeed, and gives its stdout.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}{}",
        output.status,
        text(&output.stdout),
        text(&output.stderr)
    );
    text(&output.stdout)
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64, tolerance: f64, what: &str) {
    assert!(
        (actual - expected).abs() <= tolerance,
        "{what}: {actual} is not within {tolerance} of {expected}"
    );
}

/// A scratch folder, in which every command runs.
pub struct Lab {
    folder: Rc<tempfile::TempDir>,
    environment: Vec<(String, String)>,
}

impl Lab {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap().into(), environment: Vec::new() }
    }

    /// Sets a variable for all later commands.
    pub fn set(&mut self, name: &str, value: &str) -> &mut Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, words: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(self.folder.path())
            .envs(self.environment.iter().cloned());
        command
    }

    /// Compiles a C or C++ workload, and gives the program's path.
    #[track_caller]
    pub fn build(&self, source: &str, flags: &[&str]) -> String {
        let (name, extension) = source.rsplit('/').next().unwrap().split_once('.').unwrap();
        let compiler = if extension == "c" { "cc" } else { "c++" };
        let program = self.path(name).to_str().unwrap().to_owned();
        succeed(
            self.command(&[
                compiler,
                "-O2",
                "-g",
                "-pthread",
                "-Wall",
                "-Werror",
                &workload(source),
                "-o",
                &program,
            ])
            .args(flags),
        );
        program
    }

    pub fn emberline(&self, arguments: &[&str]) -> Command {
        self.command(&[&[EMBERLINE], arguments].concat())
    }

    /// Runs a command that must fail with status 2, and gives its one line of error.
    #[track_caller]
    pub fn error(&self, arguments: &[&str]) -> String {
        let output = self.emberline(arguments).output().unwrap();
        let message = text(&output.stderr);
        assert_eq!(
            (output.status.code(), message.lines().count()),
            (Some(2), 1),
            "{arguments:?}: {message}"
        );
        message
    }

    /// Runs `record --quiet` with `arguments`, however the program ends.
    pub fn try_record(&self, arguments: &[&str]) -> Recorded {
        self.record_through(&[], arguments)
    }

    /// Likewise, with `launcher` in front of Emberline.
    pub fn record_through(&self, launcher: &[&str], arguments: &[&str]) -> Recorded {
        let capture = (1..)
            .map(|number| self.path(&format!("{number}.ember")))
            .find(|path| !path.exists())
            .unwrap();
        let words = [
            launcher,
            &[EMBERLINE, "record", "--quiet", "-o", capture.to_str().unwrap()],
            arguments,
        ]
        .concat();
        self.recorded(self.command(&words).output().unwrap(), capture)
    }

    pub fn recorded(&self, output: Output, capture: PathBuf) -> Recorded {
        Recorded { output, capture: Capture(capture), _folder: self.folder.clone() }
    }

    /// Records a program that must succeed.
    #[track_caller]
    pub fn record(&self, arguments: &[&str]) -> Recorded {
        self.try_record(arguments).succeeded()
    }
}

/// A finished recording.
pub struct Recorded {
    pub output: Output,
    pub capture: Capture,
    _folder: Rc<tempfile::TempDir>,
}

impl Recorded {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(
            self.output.status.success(),
            "{}\n{}{}",
            self.output.status,
            text(&self.output.stdout),
            text(&self.output.stderr)
        );
        self
    }

    /// What the program printed, as JSON.
    #[track_caller]
    pub fn truth(&self) -> Value {
        serde_json::from_slice(&self.output.stdout).unwrap()
    }
}

impl std::ops::Deref for Recorded {
    type Target = Capture;

    fn deref(&self) -> &Capture {
        &self.capture
    }
}

/// Any input of the reading commands.
pub struct Capture(pub PathBuf);

impl Capture {
    /// The stdout of a reading command.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        succeed(Command::new(EMBERLINE).args(arguments).arg(&self.0))
    }

    #[track_caller]
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.run(&["report", "--json"])).unwrap()
    }

    /// All notes and findings.
    pub fn remarks(&self) -> String {
        let report = self.report();
        format!("{}{}", report["notes"], report["findings"])
    }

    #[track_caller]
    pub fn folded(&self, metric: &str) -> Folded {
        self.folded_with(metric, &[])
    }

    #[track_caller]
    pub fn folded_with(&self, metric: &str, options: &[&str]) -> Folded {
        let lines =
            self.run(&[&["export", "--format", "folded", "--metric", metric], options].concat());
        let stacks = lines.lines().map(|line| line.rsplit_once(' ').unwrap());
        Folded(
            stacks
                .map(|(frames, value)| {
                    (frames.split(';').map(String::from).collect(), value.parse().unwrap())
                })
                .collect(),
        )
    }

    /// The rows of a command's CSV.
    #[track_caller]
    pub fn csv(&self, arguments: &[&str]) -> Vec<Row> {
        let text = self.run(arguments);
        csv::Reader::from_reader(text.as_bytes())
            .deserialize()
            .map(|row| Row(row.unwrap()))
            .collect()
    }
}

#[derive(Debug)]
pub struct Row(pub std::collections::BTreeMap<String, String>);

impl Row {
    #[track_caller]
    pub fn number(&self, column: &str) -> f64 {
        self[column].parse().unwrap_or_else(|_| panic!("{column} is no number in {self:?}"))
    }
}

impl std::ops::Index<&str> for Row {
    type Output = str;

    #[track_caller]
    fn index(&self, column: &str) -> &str {
        &self.0[column]
    }
}

/// Stacks from the process inwards, with their values.
pub struct Folded(pub Vec<(Vec<String>, u64)>);

impl Folded {
    pub fn total(&self) -> u64 {
        self.under(&[])
    }

    /// The value of the stacks that have these frames in this order. A `*` at either end of a name
    /// stands for any text.
    pub fn under(&self, names: &[&str]) -> u64 {
        let matches =
            |frame: &str, name: &str| match (name.strip_prefix('*'), name.strip_suffix('*')) {
                (Some(_), Some(_)) => frame.contains(name.trim_matches('*')),
                (Some(end), None) => frame.ends_with(end),
                (None, Some(start)) => frame.starts_with(start),
                (None, None) => frame == name,
            };
        let has_all = |frames: &[String]| {
            let mut frames = frames.iter();
            names.iter().all(|name| frames.any(|frame| matches(frame, name)))
        };
        self.0.iter().filter(|(frames, _)| has_all(frames)).map(|(_, value)| value).sum()
    }

    /// That as a percentage of the total.
    pub fn share(&self, names: &[&str]) -> f64 {
        100.0 * self.under(names) as f64 / self.total() as f64
    }

    #[track_caller]
    pub fn assert_share(&self, names: &[&str], expected: f64, points: f64) {
        assert_near(
            self.share(names),
            expected,
            points,
            &format!("{names:?} in\n{self}\nits share"),
        );
    }
}

impl std::fmt::Display for Folded {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.iter().take(60).try_for_each(|(frames, value)| {
            let mut frames = frames.clone();
            frames.dedup();
            writeln!(formatter, "{} {value}", frames.join(";"))
        })
    }
}

/// The manifest of Mesa's software Vulkan driver.
pub fn lavapipe() -> Option<&'static str> {
    let manifests =
        ["/usr/share/vulkan/icd.d/lvp_icd.x86_64.json", "/usr/share/vulkan/icd.d/lvp_icd.json"];
    manifests.into_iter().find(|path| Path::new(path).exists())
}

/// The words that run a script in a mount namespace of its own, where that is allowed.
pub fn shell_with_own_mounts() -> Option<[&'static str; 5]> {
    let words = ["unshare", "--map-root-user", "--mount", "sh", "-c"];
    let status = Command::new(words[0]).args(&words[1..]).arg("true").status();
    status.is_ok_and(|status| status.success()).then_some(words)
}
