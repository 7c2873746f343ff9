//! A child process that is killed when it is dropped.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Its output is appended to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")),
            log: log.to_owned(),
        }
    }

    /// Waits until `is_ready`, and fails at once if the process ends first.
    #[must_use]
    pub fn ready_when(self, is_ready: impl FnMut() -> bool) -> Self {
        self.ready_within(crate::PATIENCE, is_ready)
    }

    #[must_use]
    pub fn ready_within(mut self, patience: Duration, mut is_ready: impl FnMut() -> bool) -> Self {
        crate::within(patience, "the process is ready", || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the process ended");
            is_ready()
        });
        self
    }

    /// Lets it run on after this program, and returns its id.
    pub fn detach(self) -> u32 {
        std::mem::ManuallyDrop::new(self).child.id()
    }

    /// `kill -9`.
    pub fn kill(self) {}

    /// Once this returns, the process runs no more of its own code until [`Self::thaw`]. A system call that is
    /// under way goes on. Linux only.
    pub fn freeze(&self) {
        kill_process(Pid::from_child(&self.child), Signal::STOP).unwrap();
        // When one thread has stopped, the stop is pending for all the others.
        let start = Instant::now();
        while !self.status_line("State:").starts_with('T') {
            assert!(start.elapsed() < crate::PATIENCE, "the process does not stop");
            std::thread::yield_now();
        }
    }

    pub fn thaw(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
    }

    pub fn terminate(mut self) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        crate::eventually("the process ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// Waits for its end, and returns the most memory that it was seen to have held.
    pub fn finish(mut self) -> u64 {
        let mut peak = 0;
        while self.child.try_wait().unwrap().is_none() {
            peak = self.peak_memory().max(peak);
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!(self.child.wait().unwrap().success(), "the process has failed");
        peak
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// The most memory that it has held, in bytes, and 0 once it has ended. Linux only.
    pub fn peak_memory(&self) -> u64 {
        self.status_bytes("VmHWM:")
    }

    /// The memory that it holds now, in bytes. Linux only.
    pub fn memory(&self) -> u64 {
        self.status_bytes("VmRSS:")
    }

    /// Of all its threads, in its own code and in the kernel. Linux only.
    pub fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        // After its name, which may hold spaces, `utime` and `stime` are the 12th and 13th, in hundredths of a second.
        let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        Duration::from_millis(10 * times.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
    }

    fn status_bytes(&self, name: &str) -> u64 {
        self.status_line(name).trim_end_matches(" kB").parse::<u64>().unwrap_or(0) * 1024
    }

    fn status_line(&self, name: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim().into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {}\n{}", self.log.display(), lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}
