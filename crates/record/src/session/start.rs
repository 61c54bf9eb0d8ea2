//! Sets a recording up, in an order that finds every error before the program runs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use emberline_capture::{Event, EventRole, Run, Unit};
use emberline_channel::{Clock, ClockMap, Owner, Receiver, Settings, THINNING, monotonic};
use emberline_perf::Converter;
use emberline_perf::live::{OpenError, Sampler, Start};
use emberline_symbols::{Catalog, Origin};
use rustix::process::{Resource, Rlimit};

use super::{Channel, Session};
use crate::agents::{Agents, Sampled};
use crate::launch::{self, Child, Obstacle};
use crate::signals::Signals;
use crate::thinning::Thinning;
use crate::watch::Watch;
use crate::window::Window;
use crate::{Error, Options, Recording, Target, cpu, output};

fn system(what: &'static str) -> impl FnOnce(std::io::Error) -> Error {
    move |error| Error::System(what, error)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Gives the capture's path, and the session with its program running.
pub(super) fn start(options: &Options) -> Result<(PathBuf, Session), Error> {
    let signals = Signals::take_over().map_err(system("read signals"))?;
    match &options.target {
        Target::Launch(arguments) => launch(arguments, options, signals),
        &Target::Attach(pid) => attach(pid, options, signals),
    }
}

fn launch(
    arguments: &[OsString],
    options: &Options,
    mut signals: Signals,
) -> Result<(PathBuf, Session), Error> {
    let name = PathBuf::from(&arguments[0]);
    let program =
        launch::find(name.as_os_str()).map_err(|error| Error::Program(name.clone(), error))?;
    let obstacle = launch::obstacle(&program);
    signals.start_witness();
    let library = options.agent.unpack().map_err(system("unpack the agent"))?;
    let owner = Owner::create().map_err(system("create shared memory"))?;
    let environment = if let Some(Obstacle::Rejects(_)) = obstacle {
        Vec::new()
    } else {
        launch::variables(&library, &owner.address(), options.settings.counting.is_some())
    };
    let mut child = Child::prepare(&program, arguments, &environment, &signals.inherited)
        .map_err(system("start a process"))?;
    raise_file_limit();
    (options.check)(&program).map_err(Error::Refused)?;
    // This takes a second, which is no part of the recording.
    let counting = options.settings.counting.as_ref().filter(|counting| !counting.is_exact);
    let sampled = counting.map(|counting| Sampled::start(&counting.names, &program));

    let begins_paused = !Window::new(0, options.delay, options.duration, options.paused).is_open();
    let period = options.settings.sample_period;
    let slow_period = options.may_thin.then_some(THINNING * period);
    let sampler = Sampler::new(period, slow_period, &options.events).and_then(|mut sampler| {
        sampler
            .follow(child.pid, Start::AtExec, begins_paused)
            .map_err(OpenError::Denied)
            .map(|()| sampler)
    });
    let (sampler, denial) = match sampler {
        Ok(sampler) => (Some(sampler), None),
        Err(error) if options.events.is_empty() => (None, Some(error)),
        Err(error) => return Err(error.into()),
    };
    let clock = Clock::cheapest();
    let settings = Settings {
        clock,
        has_perf_events: sampler.is_some(),
        environment,
        ..options.settings.clone()
    };
    owner.publish(&settings).map_err(system("configure the agent"))?;
    owner.region().set_paused(begins_paused);

    let command = arguments.iter().map(|argument| argument.to_string_lossy().into()).collect();
    let (path, mut session) =
        Session::new(options, &file_name(&name), command, clock, sampler, signals)?;
    let Recording { writer, converter, clock: map, .. } = &mut session.recording;
    converter.catalog.launching(&library, since_1970().as_secs() as i64);
    if let Some((sampled, notes)) = sampled {
        session.agents.gpus.sampled = sampled;
        notes.into_iter().for_each(|note| writer.note(note));
    }
    if let Some(denial) = &denial {
        writer.note(format!(
            "Threads were sampled from inside, at most once a kernel tick, because {denial}."
        ));
    }
    if let Some(Obstacle::Ignores(why) | Obstacle::Rejects(why)) = obstacle {
        let missing =
            if denial.is_some() { "stacks, GPU work or memory" } else { "GPU work or memory" };
        writer.note(format!(
            "No {missing} can be recorded of {} itself, which {why}.",
            name.display()
        ));
        session.has_explained_missing_agent = true;
        if denial.is_some() {
            let process =
                converter.tasks.start_process(child.pid, map.now(), &file_name(&name), writer);
            converter.tasks.thread(process, child.pid, writer);
        }
    }
    if let Err(error) = child.release() {
        drop(path.is_file().then(|| std::fs::remove_file(&path)));
        return Err(Error::Program(name, error));
    }
    launch::release_standard_streams();
    session.thinning = slow_period.map(Thinning::new);
    (session.channel, session.child) =
        (Some(Channel { receiver: Receiver::new(owner.region(), clock), owner }), Some(child));
    Ok((path, session))
}

fn attach(pid: u32, options: &Options, signals: Signals) -> Result<(PathBuf, Session), Error> {
    let text = |file: &str| {
        std::fs::read(format!("/proc/{pid}/{file}")).map(String::from_utf8_lossy_owned)
    };
    let failed = |error| Error::Attach(pid, error);
    let name = text("comm").map_err(failed)?.trim_end().to_owned();
    let command =
        text("cmdline").map_err(failed)?.split_terminator('\0').map(String::from).collect();
    raise_file_limit();
    let mut sampler = Sampler::new(options.settings.sample_period, None, &options.events)?;
    let begins_paused = !Window::new(0, options.delay, options.duration, options.paused).is_open();
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).map_err(failed)?;
    let tids: Vec<u32> =
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    for &tid in &tids {
        match sampler.follow(tid, Start::Now, begins_paused) {
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => return Err(failed(error)),
            _ => {}
        }
    }
    let (path, mut session) = Session::new(
        options,
        &name.replace('/', "_"),
        command,
        Clock::Monotonic,
        Some(sampler),
        signals,
    )?;
    let Recording { writer, converter, .. } = &mut session.recording;
    writer.note("Attaching gives native CPU and blocked stacks. Python frames, GPU work and memory need `emberline record -- PROGRAM`.");
    let process = converter.tasks.start_process(pid, 0, &name, writer);
    for tid in tids {
        if let Ok(name) = text(&format!("task/{tid}/comm")) {
            converter.tasks.start_thread(process, tid, name.trim_end(), writer);
        }
    }
    converter.read_mappings(process, writer);
    (session.attached, session.has_explained_missing_agent) = (Some(pid), true);
    Ok((path, session))
}

fn since_1970() -> std::time::Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// We hold descriptors for each CPU, thread and binary. The program has its own limit by now.
fn raise_file_limit() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

impl Session {
    fn new(
        options: &Options,
        name: &str,
        command: Vec<String>,
        clock: Clock,
        sampler: Option<Sampler>,
        signals: Signals,
    ) -> Result<(PathBuf, Self), Error> {
        let host = rustix::system::uname().nodename().to_string_lossy().into();
        let (start, wall_clock) = (monotonic(), since_1970().as_nanos() as u64);
        let run = Run { host, rank: emberline_channel::rank(), command, start, wall_clock };
        let (path, mut writer) = output::create(options.output.as_deref(), name, run)?;
        let window = Window::new(start, options.delay, options.duration, options.paused);
        let mut cpu = cpu::Accounts::new(
            options.settings.sample_period,
            sampler.as_ref().map(Sampler::samples_kernel),
            &mut writer,
        );
        cpu.set_paused(!window.is_open());
        let named_events =
            sampler.iter().flat_map(|sampler| sampler.event_names().skip(1)).map(|name| {
                let event =
                    Event { name: writer.name(name), unit: Unit::Count, role: EventRole::Other };
                writer.add_event(event)
            });
        let session = Self {
            named_events: named_events.collect(),
            watch: Watch::new(
                sampler.is_some(),
                matches!(options.target, Target::Attach(_)),
                &mut writer,
            ),
            agents: Agents::new(sampler.is_some(), options.agent.tracks_heap, &options.settings),
            recording: Recording {
                writer,
                converter: Converter::new(Catalog::new(Origin::Live)),
                clock: ClockMap::new(clock),
                cpu,
            },
            sampler,
            thinning: None,
            channel: None,
            child: None,
            attached: None,
            signals,
            window,
            start,
            tracks_heap: options.agent.tracks_heap,
            programs: Default::default(),
            has_explained_missing_agent: false,
        };
        Ok((path, session))
    }
}
