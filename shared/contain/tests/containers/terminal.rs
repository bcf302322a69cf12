//! A launcher on a pseudo-terminal, with the scenario at the keyboard.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write, stdin};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use belay_contain::{Container, Preference};
use rustix::process::{getpgrp, ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcgetattr, tcgetpgrp, tcsetwinsize};
use tokio::signal::unix::{SignalKind, signal};

use crate::support::{PATIENCE, proven, sh, this_binary};

/// A launcher that runs the JSON list in `COMMAND` and then tells the terminal what it saw.
pub async fn launch(preference: Preference) {
    let command: Vec<String> = serde_json::from_str(&std::env::var("COMMAND").unwrap()).unwrap();
    let command: Vec<OsString> = command.into_iter().map(OsString::from).collect();
    let mut interrupt = signal(SignalKind::interrupt()).unwrap();
    let state = || format!("{:?} {:?}", tcgetattr(stdin()).unwrap(), tcgetpgrp(stdin()) == Ok(getpgrp()));
    let before = state();

    let mut container = Container::create(preference).await.unwrap();
    container.spawn(&command, &[]).await.unwrap();
    let exit = container.wait().await;
    assert_eq!(state(), before);
    println!("ended with {exit:?}");
    if exit == belay_contain::Exit::Signal(libc::SIGINT) {
        interrupt.recv().await.unwrap();
    }
    println!("then {:?}", sh(&mut container, "true").await);
    assert_eq!(container.incarnation().stop(PATIENCE).await, proven(preference));
}

struct Session {
    keyboard: File,
    leader: Child,
    screen: String,
}

impl Session {
    fn of_launcher(preference: Preference, command: &[&str]) -> Session {
        Session::start(this_binary("launch", preference), command)
    }

    fn start(mut leader: Command, command: &[&str]) -> Session {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        tcsetwinsize(&keyboard, Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let tty = || ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        leader.stdin(tty()).stdout(tty()).stderr(tty());
        leader.env("COMMAND", serde_json::to_string(command).unwrap()).env("HISTFILE", "");
        // SAFETY: both calls are async-signal-safe.
        unsafe { leader.pre_exec(|| Ok(setsid().and_then(|_| ioctl_tiocsctty(rustix::stdio::stdin()))?)) };
        Session { leader: leader.spawn().unwrap(), keyboard, screen: String::new() }
    }

    fn press(&mut self, keys: &str) -> &mut Session {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    fn expect(&mut self, text: &str) -> &mut Session {
        while !self.screen.contains(text) {
            let mut output = [0; 4096];
            let length = self.keyboard.read(&mut output).unwrap_or(0);
            assert!(length > 0, "the terminal closed before it showed {text:?}");
            let output = String::from_utf8_lossy(&output[..length]);
            // Shown if the scenario fails.
            eprint!("{output}");
            self.screen.push_str(&output);
        }
        self
    }

    fn finish(&mut self) {
        assert!(self.expect("then Code(0)").leader.wait().unwrap().success());
    }
}

pub async fn ctrl_c_reaches_the_command_and_the_launcher_but_not_the_keeper(preference: Preference) {
    let mut session = Session::of_launcher(preference, &["sh", "-c", "stty size; exec cat -n"]);
    session.expect("31 97").press("typed\n").expect("1\ttyped");
    session.press("\x03").expect("ended with Signal(2)").finish();
}

pub async fn ctrl_z_suspends_the_job_and_it_continues(preference: Preference) {
    // This user may have no way to the binary's path, so the shell inherits a descriptor of it.
    let binary = rustix::io::dup(File::open("/proc/self/exe").unwrap()).unwrap();
    // Only a job that a shell could continue can be suspended.
    let mut shell = Command::new("bash");
    shell.args(["-c", r#"set -m; /proc/self/fd/$0; echo "suspended by $(kill -l $?)"; fg"#]);
    shell.arg(binary.as_raw_fd().to_string()).env("FUNCTION", "launch").env("PREFERENCE", preference.to_string());
    let mut session = Session::start(shell, &["cat", "-n"]);
    session.press("before\n").expect("1\tbefore").press("\x1a").expect("suspended by TSTP");
    session.press("after\n").expect("2\tafter").press("\x04").expect("ended with Code(0)").finish();
}

pub async fn interactive_shells_exit_with_their_own_code(preference: Preference) {
    for shell in [&["sh"][..], &["bash", "--norc"]] {
        let mut session = Session::of_launcher(preference, shell);
        session.press("PS1='[$?] '\n").expect("[0] ");
        // Ctrl-C ends the shell's job and not the shell. Until the next prompt, the dying job could still take a line.
        session.press("sh -c 'echo job $((1 + 1)); exec cat'\n").expect("job 2").press("\x03").expect("[130] ");
        session.press("exit 5\n").expect("ended with Code(5)").finish();
    }
}

pub async fn the_terminal_comes_back_from_a_killed_shell(preference: Preference) {
    // The shell dies alone, and then with a job of its own still running in the foreground.
    for last_words in ["kill -9 $$", r#"sh -c "kill -9 $$; exec sleep 600""#] {
        let mut session = Session::of_launcher(preference, &["bash", "--norc"]);
        session.press(&format!("stty raw -echo; {last_words}\n")).expect("ended with Signal(9)").finish();
    }
}
