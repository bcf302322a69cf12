//! `GetInbox`. Thousands of light rows are counted and ordered, and only the few that are returned have their tasks read.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use belay_api::recovery::*;
use belay_api::time::{from_timestamp, timestamp};
use belay_service::guard::{Caller, op};
use belay_service::input::{self, Page};
use belay_service::{Result, Time};
use prost::Message;

use super::blocking::Blocking;
use super::count;
use super::groups::{self, Entry, Group, SHOWN_CHARACTERS, Subject};
use crate::api::Api;
use crate::api::sight::{Question, Sight, about_action, read};
use crate::api::view::{self, View};
use crate::rules::effect::EffectState;
use crate::rules::gate::Scope;
use crate::rules::{TaskState, usable};
use crate::store::Store;
use crate::store::board::Stuck;

const DEFAULT_ITEMS: u32 = 5;
const MOST_ITEMS: u32 = 1_000;
const MOST_GATES: u32 = 1_000;
/// Past this, a group gets only its first item. That keeps the largest reply under gRPC's limit.
const ITEM_BYTES: usize = 1 << 20;
/// How many tasks are in memory at once.
const CHUNK: usize = 128;

/// An entry that is to be returned.
struct Pick<'a> {
    /// The place of its group.
    group: usize,
    is_first: bool,
    entry: &'a Entry<'a>,
    blocked: usize,
}

impl Api {
    pub(super) async fn get_inbox(&self, caller: Caller, request: GetInboxRequest) -> Result<GetInboxResponse> {
        let store = self.store.open(&self.permit_company::<op::ListTasks>(&caller).await?);
        if request.skip_items > 0 && request.group_key.is_empty() {
            return Err(input::invalid("skip_items", "be zero unless group_key names a group").into());
        }
        let company = caller.company()?;
        let (gates, more_gates) = store.gates(company, &Page::new(MOST_GATES, "")?).await?;
        let stuck = store.stuck(company).await?;

        let (mut blocking, mut tasks) = survey(&stuck);
        tasks.extend(gates.iter().filter(|gate| gate.scope == Scope::Subtree).map(|gate| gate.key.as_str()));
        let hidden = self.hidden(&caller, store, tasks).await?;
        blocking.hide(&hidden);
        let mut groups = groups::of(&stuck, &gates, &hidden);
        groups.retain(|group| request.group_key.is_empty() || group.key == request.group_key);

        let mut shown: Vec<_> = groups.iter().map(|group| group.summary(&mut blocking, stuck.now)).collect();
        let picks = pick(&groups, &mut blocking, &request, stuck.now);
        for (group, item) in self.inbox_items(&caller, store, &picks).await? {
            shown[group].items.push(item);
        }
        let cut = stuck.cut || blocking.is_cut() || !more_gates.is_empty();
        let mut inbox = GetInboxResponse { cut, time: Some(timestamp(stuck.now)), ..Default::default() };
        for (group, shown) in groups.iter().zip(shown) {
            if group.for_people { &mut inbox.for_people } else { &mut inbox.handled }.push(shown);
        }
        inbox.for_people.sort_by_cached_key(urgency);
        inbox.handled.sort_by_cached_key(urgency);
        Ok(inbox)
    }

    /// The items, each after the place of its group. One that was mended or hidden since it was counted is left out.
    async fn inbox_items(&self, caller: &Caller, store: &Store, picks: &[Pick<'_>]) -> Result<Vec<(usize, InboxItem)>> {
        let (company, mut items, mut bytes) = (caller.company()?, Vec::new(), 0);
        for picks in picks.chunks(CHUNK) {
            let wanted = picks.iter().filter(|pick| pick.is_first || bytes < ITEM_BYTES);
            let tasks = Vec::from_iter(wanted.map(|pick| pick.entry.task.to_owned()).collect::<BTreeSet<_>>());
            if tasks.is_empty() {
                continue;
            }
            // Read first, so that no change is taken for one that the item shows.
            let numbers = store.audit_numbers(company, &tasks).await?;
            let states = store.examine(company, &tasks).await?;
            let states: HashMap<_, _> = states.iter().map(|state| (state.task.id.as_str(), state)).collect();
            for pick in picks {
                let Some(state) = states.get(pick.entry.task).filter(|_| pick.is_first || bytes < ITEM_BYTES) else {
                    continue;
                };
                let view = View::new(state, &store.settings).for_caller(caller.principal());
                if let Some(item) = item(state, &view, pick) {
                    let audit_number = numbers.get(pick.entry.task).map_or(0, |number| number.cast_unsigned());
                    bytes += item.encoded_len();
                    items.push((pick.group, InboxItem { audit_number, ..item }));
                }
            }
        }
        let questions = items.iter().flat_map(|(_, item)| about_item(item)).collect();
        let sight = self.sight(caller, questions).await?;
        Ok(items.into_iter().filter_map(|(group, item)| Some((group, as_allowed(&sight, item)?))).collect())
    }
}

/// Who waits on whom, and every task that could be counted.
fn survey(stuck: &Stuck) -> (Blocking<'_>, Vec<&str>) {
    let blocked = stuck.blocked.iter().map(|(task, blocker)| (task.as_str(), blocker.as_str()));
    let in_line = stuck.waiters.iter().filter_map(|it| Some((it.task_id.as_str(), it.holder.as_deref()?)));
    let mut blocking = Blocking::new(blocked.chain(in_line));

    let gated = stuck.waiters.iter().filter(|waiter| waiter.gate.is_some()).map(|waiter| &waiter.task_id);
    let tasks = stuck.actions.iter().map(|it| &it.task_id).chain(stuck.effects.iter().map(|it| &it.task_id));
    let mut tasks: Vec<_> =
        tasks.chain(gated).chain(stuck.halted.iter().map(|it| &it.task_id)).map(String::as_str).collect();
    tasks.extend(blocking.behind(&tasks));
    (blocking, tasks)
}

/// The entries that the request asks for, in order within each group.
fn pick<'a>(
    groups: &'a [Group<'a>],
    blocking: &mut Blocking<'_>,
    request: &GetInboxRequest,
    now: Time,
) -> Vec<Pick<'a>> {
    let most = if request.items_per_group == 0 { DEFAULT_ITEMS } else { request.items_per_group.min(MOST_ITEMS) };
    let mut picks = Vec::new();
    for (place, group) in groups.iter().enumerate() {
        if group.gate().is_some() && request.group_key.is_empty() {
            continue;
        }
        let mut entries: Vec<_> = group.entries.iter().map(|it| (it, blocking.behind(&[it.task]).len())).collect();
        entries
            .sort_by_cached_key(|(it, blocked)| (!it.is_missed(now), Reverse(*blocked), it.since, it.task, it.subject));
        let asked = entries.into_iter().skip(request.skip_items as usize).take(most as usize).enumerate();
        picks.extend(asked.map(|(rank, (entry, blocked))| Pick { group: place, is_first: rank == 0, entry, blocked }));
    }
    picks
}

fn urgency(group: &InboxGroup) -> (bool, Reverse<u32>, bool, Option<Time>, String) {
    let since = group.since_time.and_then(from_timestamp);
    (group.missed_count == 0, Reverse(group.blocked_count), group.item_count == 0, since, group.key.clone())
}

/// With every operation that the rules would accept.
fn item(state: &TaskState, view: &View<'_>, pick: &Pick<'_>) -> Option<InboxItem> {
    let mut item = InboxItem {
        task_id: state.task.id.clone(),
        title: input::cut_to(SHOWN_CHARACTERS, &state.task.facts.title),
        since_time: Some(timestamp(pick.entry.since)),
        blocked_count: count(pick.blocked),
        latest_run_id: view::text(state.task.latest_run),
        ..Default::default()
    };
    match pick.entry.subject {
        Subject::Action(id) => {
            let action = state.actions.iter().find(|action| action.id == id && action.outcome.is_none())?;
            item.action = Some(view.action(action));
        }
        Subject::Effect(key) => {
            let effect = state.effect(key).ok().filter(|effect| effect.state == EffectState::Unknown)?;
            item.effect_key = key.into();
            item.effect_operations = usable::on_effect(state, effect).map(i32::from).collect();
        }
        Subject::Wait => {}
    }
    Some(item)
}

fn about_item(item: &InboxItem) -> impl Iterator<Item = Question<'_>> {
    let on_effect = item.effect_operations().map(|operation| (item.task_id.as_str(), operation));
    item.action.iter().flat_map(about_action).chain(on_effect).chain([read(&item.task_id)])
}

fn as_allowed(sight: &Sight, item: InboxItem) -> Option<InboxItem> {
    let allowed = item.effect_operations().filter(|operation| sight.allows(&item.task_id, *operation));
    let effect_operations = allowed.map(i32::from).collect();
    let item = InboxItem { action: item.action.map(|action| sight.action(action)), effect_operations, ..item };
    sight.reads(&item.task_id).then_some(item)
}
