//! `belay effect`: doing something to the outside world at most once, and deciding on what may have happened.

mod args;
mod child;
mod decide;
mod read;
mod reconcile;
mod run;
pub mod tell;

use belay_api::recovery::{Effect, EffectState, GetEffectRequest, GetEffectResponse, ListEffectsRequest};

pub use self::args::Command;
use crate::Exit;
use crate::session::Session;

pub async fn dispatch(command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::Run { key, command } => return run::run(key, &command).await,
        Command::List(arguments) => read::list(&Session::open().await?, arguments).await,
        Command::Show(named) => read::show(&Session::open().await?, named).await,
        Command::Resolve(arguments) => decide::resolve(&Session::open().await?, arguments).await,
        Command::Replay(about) => decide::replay(&Session::open().await?, about).await,
        Command::Reconcile(arguments) => reconcile::reconcile(&Session::open().await?, arguments).await,
    }
    .map(|()| Exit::Done)
}

async fn get(session: &Session, task: &str, key: &str) -> anyhow::Result<GetEffectResponse> {
    let request = GetEffectRequest { task_id: task.into(), key: key.into() };
    session.call(request, async |request| session.effects().get_effect(request).await).await
}

/// Oldest first. An empty task means every task, and an unspecified state every state.
pub async fn list(session: &Session, task: &str, state: EffectState) -> anyhow::Result<Vec<Effect>> {
    let request =
        |page_token| ListEffectsRequest { task_id: task.into(), state: state.into(), page_size: 0, page_token };
    let call = async |request| session.effects().list_effects(request).await;
    session.list(request, call, |page| (page.effects, page.next_page_token)).await
}
