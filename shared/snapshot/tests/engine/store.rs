//! How the engine treats its object store: few requests, shared with other writers, and no success without it.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fmt, fs};

use belay_snapshot::{Error, Options, Progress, Root, Store};
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result,
};

use crate::support::*;

#[test]
fn requests_follow_bytes_and_not_files() {
    let store = Arc::new(Observed::default());
    let f = Fixture::on(store.clone());
    // Neighbouring files end up in different packs. There are enough for an index to outgrow the first read of it.
    for half in 0..2 {
        for number in (half..5000).step_by(2) {
            f.write(format!("{}/{number}", number / 500), number.to_string());
        }
        f.save();
    }
    assert_eq!(store.puts.load(SeqCst), 2);

    store.gets.store(0, SeqCst);
    f.round_trip();
    assert!(store.gets.load(SeqCst) < 30, "{store:?}");
}

#[test]
fn a_save_fails_if_any_one_of_its_writes_does() {
    for failing_put in [1, 2] {
        let store = Arc::new(Observed { failing_put, ..Observed::default() });
        let f = Fixture::on(store.clone());
        f.write("two packs", noise(1, 20 * MIB));

        let error = f.try_save().unwrap_err();
        assert!(matches!(error, Error::Store { .. }) && !error.is_permanent(), "{error}");
        f.round_trip();
    }
}

#[test]
fn writers_share_a_repository_with_no_coordination() {
    let f = Fixture::new();
    let trees: Vec<_> = (0..4).map(|_| f.empty_dir()).collect();
    let save = |tree: &std::path::Path| {
        fs::write(tree.join("common"), noise(1, 2 * MIB)).unwrap();
        fs::write(tree.join("own"), tree.to_str().unwrap()).unwrap();
        let options =
            Options { limits: f.limits, stat_cache: None, progress: &Progress::default(), scope: Default::default() };
        f.repository.save(&Root::open(tree).unwrap(), &options).unwrap()
    };
    let saves: Vec<_> = std::thread::scope(|scope| {
        let writers: Vec<_> = trees.iter().map(|tree| scope.spawn(|| save(tree))).collect();
        writers.into_iter().map(|writer| writer.join().unwrap()).collect()
    });
    for (saved, tree) in saves.iter().zip(&trees) {
        assert_eq!(describe(&f.fill(saved.id)), describe(tree));
    }
}

#[tokio::test]
async fn a_local_store_is_private_and_its_repositories_share_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path().join("not/yet/there");
    let store = Store::local(&dir).unwrap();
    assert_eq!(fs::metadata(&dir).unwrap().mode() & 0o777, 0o700);

    let [ours, theirs] = ["c/w", "c/w2"].map(|prefix| store.repository(prefix, tokio::runtime::Handle::current()));
    let read = tokio::task::spawn_blocking(move || ours.export_tar(theirs.save_empty().unwrap().id, std::io::sink()));
    assert!(matches!(read.await.unwrap(), Err(Error::MissingBlob { .. })));
}

/// A store in memory that counts requests, and can refuse one write.
#[derive(Debug, Default)]
struct Observed {
    inner: InMemory,
    gets: AtomicUsize,
    puts: AtomicUsize,
    /// Counted from 1.
    failing_put: usize,
}

impl fmt::Display for Observed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Observed")
    }
}

#[async_trait::async_trait]
impl ObjectStore for Observed {
    async fn put_opts(&self, key: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        if self.puts.fetch_add(1, SeqCst) + 1 == self.failing_put {
            return Err(object_store::Error::Generic { store: "Observed", source: "an outage".into() });
        }
        self.inner.put_opts(key, payload, options).await
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        self.gets.fetch_add(1, SeqCst);
        self.inner.get_opts(key, options).await
    }

    async fn put_multipart_opts(&self, key: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(key, options).await
    }

    fn delete_stream(&self, keys: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(keys)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}
