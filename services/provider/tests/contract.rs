//! The reference provider keeps the provider contract, over gRPC and with real processes.

use std::io::Read;
use std::process::ExitCode;

use belay_api::provider::*;
use belay_client::{Connection, ProviderClient, ReferenceProviderClient, Token};
use belay_provider::Settings;
use belay_service::server::{Listener, Server};
use futures::TryStreamExt;
use libtest_mimic::{Arguments, Trial};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tonic::{Code, Status};

const TOKEN: &str = "the-token";

macro_rules! trials {
    ($($name:ident),*) => {
        vec![$(Trial::test(stringify!($name), || {
            $name();
            Ok(())
        })),*]
    };
}

fn main() -> ExitCode {
    belay_contain::keeper_main();
    let trials = trials![stops_detached_children_and_keeps_the_files, refuses_what_is_not_its_own, outlasts_a_restart];
    // A keeper that is being started briefly holds a copy of every lock, and so of another test's.
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials).exit_code()
}

/// Serves a provider from `home` for as long as `test` runs.
fn serving<T>(home: &TempDir, test: impl AsyncFnOnce(Provider) -> T) -> T {
    let settings =
        Settings { data_dir: home.path().join("data"), token_file: home.path().join("token"), absence_key_file: None };
    std::fs::write(&settings.token_file, TOKEN).unwrap();
    Runtime::new().unwrap().block_on(async {
        let mut server = Server::default();
        belay_provider::Provider::open(&settings).unwrap().add_to(&mut server);
        assert!(belay_provider::Provider::open(&settings).is_err());
        let (listener, address) = Listener::bind("127.0.0.1:0", false).await.unwrap();
        tokio::spawn(server.serve(listener, None, Default::default()));
        test(Provider(Connection::new(&address, None).unwrap(), Token::new(TOKEN).unwrap())).await
    })
}

struct Provider(Connection, Token);

impl Provider {
    fn contract(&self) -> ProviderClient {
        self.0.provider(&self.1)
    }

    fn reference(&self) -> ReferenceProviderClient {
        self.0.reference_provider(&self.1)
    }

    async fn create(&self) -> Result<SandboxRef, Status> {
        Ok(self.reference().create_sandbox(CreateSandboxRequest {}).await?.into_inner().sandbox.unwrap())
    }

    async fn sh(&self, sandbox: &SandboxRef, script: &str) -> Result<i32, Status> {
        let command = ["sh", "-c", script].map(String::from).into();
        let request = RunCommandRequest { sandbox: Some(sandbox.clone()), command };
        Ok(self.reference().run_command(request).await?.into_inner().exit_code)
    }

    async fn write(&self, sandbox: &SandboxRef, tar: Vec<u8>) -> Result<(), Status> {
        let piece = WriteFilesRequest { sandbox: Some(sandbox.clone()), tar };
        self.contract().write_files(futures::stream::iter([piece])).await.map(drop)
    }

    /// Each file as `name=text`.
    async fn files(&self, sandbox: &SandboxRef) -> Result<Vec<String>, Status> {
        let pieces = self.contract().read_files(ReadFilesRequest { sandbox: Some(sandbox.clone()) }).await?;
        let tar: Vec<u8> = pieces.into_inner().map_ok(|piece| piece.tar).try_concat().await?;
        let mut files = Vec::new();
        for mut entry in tar::Archive::new(&tar[..]).entries().unwrap().map(Result::unwrap) {
            let mut file = format!("{}=", entry.path().unwrap().display());
            entry.read_to_string(&mut file).unwrap();
            files.push(file);
        }
        Ok(files)
    }

    async fn probe(&self, sandbox: &SandboxRef) -> Result<Liveness, Status> {
        Ok(self.contract().probe(ProbeRequest { sandbox: Some(sandbox.clone()) }).await?.into_inner().liveness())
    }

    async fn stop(&self, sandbox: &SandboxRef) -> Result<Liveness, Status> {
        Ok(self.contract().stop(StopRequest { sandbox: Some(sandbox.clone()) }).await?.into_inner().liveness())
    }

    async fn destroy(&self, sandbox: &SandboxRef) -> Result<(), Status> {
        self.contract().destroy(DestroyRequest { sandbox: Some(sandbox.clone()) }).await.map(drop)
    }
}

fn archive(name: &str, text: &str) -> Vec<u8> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_mode(0o644);
    header.set_size(text.len() as u64);
    archive.append_data(&mut header, name, text.as_bytes()).unwrap();
    archive.into_inner().unwrap()
}

#[track_caller]
fn code<T>(reply: Result<T, Status>) -> Code {
    reply.err().expect("the call was not refused").code()
}

fn stops_detached_children_and_keeps_the_files() {
    serving(&TempDir::new().unwrap(), async |provider| {
        let sandbox = provider.create().await.unwrap();
        provider.write(&sandbox, archive("first", "1")).await.unwrap();
        provider.write(&sandbox, archive("second", "2")).await.unwrap();
        assert!(provider.write(&sandbox, archive("cut", "3")[..1024].into()).await.is_err());
        assert_eq!(provider.files(&sandbox).await.unwrap(), ["second=2"]);

        let lock = tempfile::NamedTempFile::new().unwrap();
        let script = format!("cat; cp second copy; exec 9>{:?}; flock 9; setsid sleep 1000 & exit 7", lock.path());
        assert_eq!(provider.sh(&sandbox, &script).await.unwrap(), 7);
        assert_eq!(provider.probe(&sandbox).await.unwrap(), Liveness::Alive);
        assert!(lock.as_file().try_lock().is_err());
        assert_eq!(code(provider.write(&sandbox, archive("late", "4")).await), Code::FailedPrecondition);

        assert_eq!(provider.stop(&sandbox).await.unwrap(), Liveness::Stopped);
        lock.as_file().try_lock().unwrap();
        assert_eq!(code(provider.sh(&sandbox, "true").await), Code::FailedPrecondition);
        assert_eq!(provider.files(&sandbox).await.unwrap(), ["copy=2", "second=2"]);
    });
}

fn refuses_what_is_not_its_own() {
    serving(&TempDir::new().unwrap(), async |provider| {
        let sandbox = provider.create().await.unwrap();
        let another = SandboxRef { incarnation_id: "another".into(), ..sandbox.clone() };
        let unknown = SandboxRef { sandbox_id: "../sandboxes".into(), ..sandbox.clone() };
        for (name, refusal) in [(another, Code::FailedPrecondition), (unknown, Code::NotFound)] {
            assert_eq!(code(provider.probe(&name).await), refusal);
            assert_eq!(code(provider.stop(&name).await), refusal);
            assert_eq!(code(provider.write(&name, archive("file", "")).await), refusal);
            assert_eq!(code(provider.files(&name).await), refusal);
            assert_eq!(code(provider.sh(&name, "true").await), refusal);
            assert_eq!(code(provider.destroy(&name).await), refusal);
        }
        let wrong = Provider(provider.0.clone(), Token::new("wrong").unwrap());
        assert_eq!(code(wrong.files(&sandbox).await), Code::Unauthenticated);
        assert_eq!(code(wrong.sh(&sandbox, "true").await), Code::Unauthenticated);
        assert_eq!(provider.probe(&sandbox).await.unwrap(), Liveness::Alive);
    });
}

fn outlasts_a_restart() {
    let home = TempDir::new().unwrap();
    let (kept, destroyed) = serving(&home, async |provider| {
        let (kept, destroyed) = (provider.create().await.unwrap(), provider.create().await.unwrap());
        assert_eq!(provider.sh(&kept, "printf hours > work; sleep 1000 &").await.unwrap(), 0);
        provider.destroy(&destroyed).await.unwrap();
        (kept, destroyed)
    });
    serving(&home, async |provider| {
        assert_eq!(provider.stop(&kept).await.unwrap(), Liveness::Stopped);
        assert_eq!(provider.files(&kept).await.unwrap(), ["work=hours"]);
        assert_eq!(provider.stop(&destroyed).await.unwrap(), Liveness::Destroyed);
        assert_eq!(code(provider.files(&destroyed).await), Code::FailedPrecondition);
        provider.destroy(&destroyed).await.unwrap();
    });
}
