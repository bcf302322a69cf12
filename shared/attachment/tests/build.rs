//! Attachments of real trees.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use belay_attachment::{Attachment, Selection, Why, build};
use belay_snapshot::{Error, Kind, Limits, OmissionReason, Options, Progress, Repository, Root, SnapshotId, Store};
use tempfile::TempDir;
use tokio::runtime::Runtime;

const TOKEN: Why = Why::Secret("holds an access token");
const ENV: Why = Why::Secret("an env file");

struct Fixture {
    repository: Repository,
    work: TempDir,
    _store: TempDir,
    _runtime: Runtime,
}

impl Fixture {
    fn with(files: &[(&str, &str)]) -> Self {
        let (work, store, runtime) = (TempDir::new().unwrap(), TempDir::new().unwrap(), Runtime::new().unwrap());
        let repository = Store::local(store.path()).unwrap().repository("company/workspace", runtime.handle().clone());
        let fixture = Self { repository, work, _store: store, _runtime: runtime };
        files.iter().for_each(|(name, text)| fs::write(fixture.path(name), text).unwrap());
        fixture
    }

    /// Creates its parents.
    fn path(&self, name: &str) -> PathBuf {
        let path = self.work.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn save(&self) -> SnapshotId {
        let options = Options {
            limits: Limits::default(),
            stat_cache: None,
            progress: &Progress::default(),
            scope: Default::default(),
        };
        self.repository.save(&Root::open(self.work.path()).unwrap(), &options).unwrap().id
    }

    fn attach(&self, selection: Selection) -> Attachment {
        build(&self.repository, self.save(), selection, &Progress::default()).unwrap()
    }

    fn paths(&self, snapshot: SnapshotId) -> Vec<String> {
        let reader = self.repository.reader().unwrap();
        let (mut paths, mut pending) = (Vec::new(), vec![(PathBuf::new(), snapshot.root())]);
        while let Some((directory, tree)) = pending.pop() {
            for entry in reader.entries(tree).unwrap() {
                let path = directory.join(entry.name);
                paths.push(path.display().to_string());
                if let Kind::Directory(tree) = entry.kind {
                    pending.push((path, tree));
                }
            }
        }
        paths.sort();
        paths
    }
}

fn token() -> String {
    format!("ghp_{}", "Q".repeat(36))
}

fn left_out(attachment: &Attachment) -> Vec<(&str, Why)> {
    attachment.left_out.iter().map(|entry| (entry.path.to_str().unwrap(), entry.why)).collect()
}

#[test]
fn a_tree_with_no_secrets_is_attached_as_it_is() {
    for files in [&[][..], &[("src/main.rs", "fn main() {}"), (".env.example", "KEY=")]] {
        let f = Fixture::with(files);
        let attachment = f.attach(Selection::Everything);
        assert_eq!((attachment.files.id, attachment.private, attachment.left_out), (f.save(), None, vec![]));
    }
}

#[test]
fn secrets_are_listed_and_stay_only_in_the_private_snapshot() {
    let token = token();
    let f = Fixture::with(&[
        ("app/.ENV", "A=b"),
        ("app/main.rs", "fn main() {}"),
        (".env.example", &token),
        (".git/HEAD", "ref"),
        (".git/objects/ab/cd", "compressed"),
    ]);
    symlink(format!("/tmp/{token}"), f.path("link")).unwrap();

    let attachment = f.attach(Selection::Everything);
    let git = Why::Secret("a git repository, whose history cannot be checked");
    assert_eq!(left_out(&attachment), [(".env.example", TOKEN), (".git", git), ("app/.ENV", ENV), ("link", TOKEN)]);
    assert_eq!(f.paths(attachment.files.id), ["app", "app/main.rs"]);
    assert_eq!(attachment.private.unwrap().id, f.save());
}

#[test]
fn a_secret_is_found_at_the_end_of_a_large_file_with_holes() {
    let f = Fixture::with(&[("log", &"a line of a log\n".repeat(100_000))]);
    File::options().write(true).open(f.path("log")).unwrap().write_all_at(token().as_bytes(), 16 << 20).unwrap();
    assert_eq!(left_out(&f.attach(Selection::Everything)), [("log", TOKEN)]);
}

#[test]
fn changes_are_what_was_added_or_changed_and_the_rest_is_listed() {
    let names =
        ["same/.env", "touched", "edited", "mode", "gone/a", "gone/b", "emptied/a", "now-a-dir", "now-a-socket"];
    let f = Fixture::with(&names.map(|name| (name, "old")));
    let base = f.save();
    File::open(f.path("touched")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fs::set_permissions(f.path("mode"), fs::Permissions::from_mode(0o700)).unwrap();
    fs::remove_dir_all(f.path("gone")).unwrap();
    ["emptied/a", "now-a-dir", "now-a-socket"].iter().for_each(|name| fs::remove_file(f.path(name)).unwrap());
    ["edited", "now-a-dir/file", "new/.env"].iter().for_each(|name| fs::write(f.path(name), "new").unwrap());
    fs::create_dir(f.path("empty")).unwrap();
    UnixListener::bind(f.path("now-a-socket")).unwrap();

    let attachment = f.attach(Selection::Changes { base });
    let socket = Why::Omitted(OmissionReason::Socket);
    assert_eq!(
        left_out(&attachment),
        [("emptied/a", Why::Deleted), ("gone", Why::Deleted), ("new/.env", ENV), ("now-a-socket", socket)]
    );
    assert_eq!(f.paths(attachment.files.id), ["edited", "empty", "mode", "now-a-dir", "now-a-dir/file"]);
    assert_eq!(attachment.private.unwrap().entries, attachment.files.entries + 2);

    let nothing = f.attach(Selection::Changes { base: f.save() });
    assert_eq!((nothing.files.entries, nothing.left_out), (0, vec![]));
}

#[test]
fn a_path_inside_a_secret_folder_is_a_secret() {
    let f = Fixture::with(&[(".aws/config", "a"), (".aws/other", "b"), ("src/a", "c"), ("unchosen/.env", "d")]);
    let attachment = f.attach(Selection::Paths(&[".aws/config", "src", "missing"].map(PathBuf::from)));
    assert_eq!(left_out(&attachment), [(".aws", Why::Secret("cloud credentials"))]);
    assert_eq!(f.paths(attachment.files.id), ["src", "src/a"]);
    assert_eq!(f.paths(attachment.private.unwrap().id), [".aws", ".aws/config", "src", "src/a"]);
}

#[test]
fn a_bad_path_or_a_cancellation_is_an_error() {
    let (f, progress) = (Fixture::with(&[("file", "text")]), Progress::default());
    let outside = build(&f.repository, f.save(), Selection::Paths(&[Path::new("..").join("file")]), &progress);
    assert!(matches!(outside, Err(Error::InvalidPath { .. })));
    progress.cancel();
    assert!(matches!(build(&f.repository, f.save(), Selection::Everything, &progress), Err(Error::Cancelled)));
}
