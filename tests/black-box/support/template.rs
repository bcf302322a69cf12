//! A migrated database that is made once for each test process, and copied for each deployment or home. Making one is
//! most of what a short test would cost.

use std::fs;
use std::path::{Path, PathBuf};

use belay_postgres::{SUPERUSER, Server};
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::machine::belay;
use super::process::Process;

static TEMPLATE: OnceCell<PathBuf> = OnceCell::const_new();

pub async fn copy_to(directory: &Path) {
    let template = TEMPLATE.get_or_init(make).await;
    assert!(Command::new("cp").arg("-a").arg(template).arg(directory).status().await.unwrap().success());
}

async fn make() -> PathBuf {
    let (all, own) = (Path::new(env!("CARGO_TARGET_TMPDIR")).join("templates"), std::process::id().to_string());
    fs::create_dir_all(&all).unwrap();
    // Nothing runs when a test process ends, so each clears away those of the dead.
    for left in fs::read_dir(&all).unwrap().map(Result::unwrap) {
        if left.file_name() == *own || !Path::new("/proc").join(left.file_name()).exists() {
            let _ = fs::remove_dir_all(left.path());
        }
    }
    let template = all.join(own);
    let postgres = Server::start(&template).await.unwrap();
    Process::spawn(belay().arg("migrate").env("BELAY_DATABASE__URL", postgres.url(SUPERUSER))).output().await.exited(0);
    postgres.stop().await.unwrap();
    template
}
