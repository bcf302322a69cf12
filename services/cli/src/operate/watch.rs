//! `belay watch`: each event once, and each task whenever it differs from what was last printed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io::{ErrorKind, Write};

use belay_api::Reason;
use belay_api::recovery::*;
use belay_client::{Refetch, Update, Watcher};
use prost::Name;
use serde_json::json;

use super::{get_task, status};
use crate::output::{self, moment, plain, quoted, say};
use crate::session::{Session, reason};

struct View {
    session: Session,
    only: Option<String>,
    json: bool,
    /// A digest of each task's last line.
    shown: HashMap<String, u64>,
    digests: RandomState,
    has_read: bool,
}

pub async fn watch(mut session: Session, only: Option<String>, json: bool) -> anyhow::Result<()> {
    // A wrong address or name ends the command. Only a later outage is waited out.
    if let Some(task) = &only {
        get_task(&session, task).await?;
    } else {
        let request = ListTasksRequest { page_size: 1, ..Default::default() };
        session.call(request, async |request| session.as_person().list_tasks(request).await).await?;
    }
    session.persists = || true;
    let mut view = View { session, only, json, shown: HashMap::new(), digests: RandomState::new(), has_read: false };
    let Err(error) = view.follow().await;
    match error.downcast_ref::<std::io::Error>() {
        Some(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    }
}

impl View {
    async fn follow(&mut self) -> anyhow::Result<std::convert::Infallible> {
        let (mut watcher, mut polling) = (Watcher::new(self.session.events()), false);
        loop {
            match watcher.next().await.map_err(|status| self.session.refused(status, WatchEventsRequest::PACKAGE))? {
                Update::Changed(events) => self.show_events(&events).await?,
                Update::Refetch(why) => {
                    let was_polling = std::mem::replace(&mut polling, why == Refetch::Poll);
                    if polling && !was_polling {
                        say!("the stream of events is down; polling until it is back");
                    }
                    self.read_all().await?;
                    if why == Refetch::Opened {
                        self.announce()?;
                    }
                }
            }
        }
    }

    fn announce(&self) -> anyhow::Result<()> {
        if self.json {
            return print(&json!({"type": "live"}).to_string());
        }
        say!("watching");
        Ok(())
    }

    async fn show_events(&mut self, events: &[Event]) -> anyhow::Result<()> {
        let mut tasks = BTreeSet::new();
        for event in events.iter().filter(|event| self.only.as_ref().is_none_or(|only| *only == event.task_id)) {
            let about = if event.task_id.is_empty() {
                "the company".into()
            } else {
                tasks.insert(&event.task_id);
                format!("task {}", quoted(&event.task_id))
            };
            print(&if self.json {
                json!({"type": "event", "event": output::json(event)?}).to_string()
            } else {
                plain(&format!("{}  {about}: {}", moment(event.time), event.kind.replace('_', " ")))
            })?;
        }
        for task in tasks {
            self.read(task).await?;
        }
        Ok(())
    }

    async fn read(&mut self, id: &str) -> anyhow::Result<()> {
        match get_task(&self.session, id).await {
            Ok(task) => self.show(&task),
            Err(error) if reason(&error) == Some(Reason::NotFound) => self.drop_task(id),
            Err(error) => Err(error),
        }
    }

    async fn read_all(&mut self) -> anyhow::Result<()> {
        if let Some(only) = self.only.clone() {
            return self.read(&only).await;
        }
        let mut missing: HashSet<_> = self.shown.keys().cloned().collect();
        let mut request = ListTasksRequest { page_size: 1000, ..Default::default() };
        loop {
            let session = &self.session;
            let page = session.call(request.clone(), async |request| session.as_person().list_tasks(request).await);
            let page = page.await?;
            for task in &page.tasks {
                missing.remove(&task.id);
                self.show(task)?;
            }
            if page.next_page_token.is_empty() {
                break;
            }
            request.page_token = page.next_page_token;
        }
        self.has_read = true;
        missing.iter().try_for_each(|id| self.drop_task(id))
    }

    fn show(&mut self, task: &Task) -> anyhow::Result<()> {
        let line = if self.json {
            json!({"type": "task", "task": output::json(task)?}).to_string()
        } else {
            plain(&format!("task {} is now: {}", quoted(&task.id), status::state(task)))
        };
        let digest = self.digests.hash_one(&line);
        let is_news = self.shown.insert(task.id.clone(), digest) != Some(digest);
        // A person who starts to watch a company does not want its history.
        let is_closed =
            task.facts.as_ref().is_some_and(|facts| matches!(facts.status(), TaskStatus::Done | TaskStatus::Cancelled));
        let is_history = is_closed && !self.json && !self.has_read && self.only.is_none();
        if is_news && !is_history { print(&line) } else { Ok(()) }
    }

    fn drop_task(&mut self, id: &str) -> anyhow::Result<()> {
        match self.shown.remove(id) {
            None => Ok(()),
            Some(_) if self.json => print(&json!({"type": "gone", "task_id": id}).to_string()),
            Some(_) => print(&plain(&format!("task {} can no longer be read", quoted(id)))),
        }
    }
}

/// Unlike other commands, this one must notice that its reader has gone.
fn print(line: &str) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{line}")?)
}
