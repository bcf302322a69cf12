//! `belay pause` and `belay resume`.

use belay_api::recovery::*;
use belay_api::time::duration;
use belay_client::request_id;

use super::args::{Kind, PauseArguments, Scope};
use crate::output::{self, relative, show, show_table};
use crate::run::narrate;
use crate::session::Session;

pub async fn pause(session: &Session, arguments: PauseArguments) -> anyhow::Result<()> {
    if arguments.list {
        return list(session, arguments.json).await;
    }
    let (scope, key) = arguments.scope.with_key();
    let gate = Gate {
        scope: scope.into(),
        key,
        kind: GateKind::from(arguments.kind).into(),
        reason: arguments.reason.unwrap_or_default(),
        ..Default::default()
    };
    let request =
        SetGateRequest { request_id: request_id(), gate: Some(gate), duration: arguments.duration.map(duration) };
    let reply = session.call(request, async |request| session.gates().set_gate(request).await).await?;
    if arguments.json {
        output::show_json(&output::json(&reply)?);
    } else {
        show!("The gate is closed {}. Live runs go on.", narrate::gate(&reply.gate.unwrap_or_default()));
    }
    Ok(())
}

pub async fn resume(session: &Session, scope: Scope, kind: Option<Kind>, json: bool) -> anyhow::Result<()> {
    let (scope, key) = scope.with_key();
    let kind = kind.map_or(GateKind::Unspecified, GateKind::from).into();
    let request = ClearGateRequest { request_id: request_id(), scope: scope.into(), key, kind };
    let reply = session.call(request, async |request| session.gates().clear_gate(request).await).await?;
    if json {
        output::show_json(&output::json(&reply)?);
    } else if reply.gates.is_empty() {
        show!("No such gate is closed. `belay pause --list` shows those that are.");
    } else {
        for gate in &reply.gates {
            show!("The {} gate on {} is open.", narrate::gate_kind(gate), narrate::gate_scope(gate));
        }
    }
    Ok(())
}

pub(super) async fn closed(session: &Session) -> anyhow::Result<Vec<Gate>> {
    let request = |page_token| ListGatesRequest { page_size: 0, page_token };
    let call = async |request| session.gates().list_gates(request).await;
    session.list(request, call, |page| (page.gates, page.next_page_token)).await
}

async fn list(session: &Session, json: bool) -> anyhow::Result<()> {
    let gates = closed(session).await?;
    if json {
        output::show_json(&output::json(&ListGatesResponse { gates, ..Default::default() })?);
    } else if gates.is_empty() {
        show!("No gate is closed.");
    } else {
        let rows = gates.into_iter().map(|gate| {
            let opens = gate.until_time.map_or_else(|| format!("with {}", narrate::resume(&gate)), relative);
            [narrate::gate_scope(&gate), narrate::gate_kind(&gate), opens, gate.person, gate.reason]
        });
        show_table([["ON", "KIND", "OPENS", "PERSON", "REASON"].map(String::from)].into_iter().chain(rows));
    }
    Ok(())
}
