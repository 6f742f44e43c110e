//! A runner's process, which dies with its worker and takes its own children along.

use std::env;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use koel_protocol::{Code, Launch};
use rustix::process::{
    Pid, Signal, getpid, getppid, kill_process_group, set_parent_process_death_signal,
};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};

pub struct Process {
    pub child: Child,
    pub pid: u32,
}

/// Where one process is to call its worker.
pub struct Socket(UnixListener, u32);

impl Process {
    /// The calling thread must last as long as the worker, as the process is killed when it ends.
    pub async fn start(binary: &Path, folder: &Path, code: &Code) -> io::Result<(Self, Socket)> {
        let (worker, name) = (getpid(), format!("koel-{:032x}", rand::random::<u128>()));
        let listener =
            std::os::unix::net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        let mut command = Command::new(binary);
        command.args(&code.arguments).current_dir(folder).process_group(0).env_clear();
        command.envs(
            env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"KOEL_")),
        );
        command.envs(code.secrets.iter().map(|(name, secret)| (name, &secret.0)));
        command
            .env("PWD", folder)
            .env(Launch::VARIABLE, format!("{}:{name}", worker.as_raw_nonzero()));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let die_with_worker = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() == Some(worker) { Ok(()) } else { Err(ErrorKind::Interrupted.into()) }
        };
        #[expect(
            unsafe_code,
            reason = "only the child can ask for this signal, and it must before any user code"
        )]
        // SAFETY: the closure makes two system calls, and takes neither a lock nor memory.
        unsafe {
            command.pre_exec(die_with_worker)
        };
        let child = loop {
            match command.spawn() {
                // A child that another thread has just forked may have it open from its download.
                Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {
                    tokio::time::sleep(Duration::from_millis(10)).await
                }
                spawned => break spawned?,
            }
        };
        let pid = child.id().expect("it has not been waited for");
        let process = Self { child, pid };
        // If the machine runs out of memory after all, the kernel should pick a runner.
        let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), "500");
        Ok((process, Socket(UnixListener::from_std(listener)?, pid)))
    }

    pub fn kill(&self) {
        let _ = Pid::from_raw(self.pid as i32).map(|group| kill_process_group(group, Signal::KILL));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Socket {
    /// Anyone on the machine can call an abstract socket, so the caller's process is checked.
    pub async fn accept(self) -> io::Result<UnixStream> {
        loop {
            let (stream, _) = self.0.accept().await?;
            if stream.peer_cred()?.pid() == Some(self.1 as i32) {
                return Ok(stream);
            }
        }
    }
}
