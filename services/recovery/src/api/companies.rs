//! `PutCompanySettings` and `GetCompanySettings`.

use std::collections::BTreeMap;

use belay_api::Refusal;
use belay_api::recovery::*;
use belay_api::time::duration;
use belay_service::database::until_no_race;
use belay_service::guard::{Caller, op};
use belay_service::receipt::Receipt;
use belay_service::{Result, input};

use super::{Api, parse};
use crate::rules::surroundings::Company;
use crate::store::Choices;

const MOST_AGENT_LIMITS: usize = 1_000;
const MOST_RUNS: u32 = 1_000_000;

impl Api {
    pub(super) async fn put_company_settings(
        &self,
        caller: Caller,
        request: PutCompanySettingsRequest,
    ) -> Result<PutCompanySettingsResponse> {
        let permit = self.permit_company::<op::PutCompanySettings>(&caller).await?;
        let (store, actor) = (self.store.open(&permit), permit.actor());
        let receipt = Receipt::new(&actor, &request.request_id, &request)?;
        let choices = choices(request.settings.unwrap_or_default())?;
        let reply = PutCompanySettingsResponse { settings: Some(settings(choices.clone())) };
        until_no_race(|| store.put_company((&actor, &receipt), &choices, reply.clone())).await
    }

    pub(super) async fn get_company_settings(
        &self,
        caller: Caller,
        _: GetCompanySettingsRequest,
    ) -> Result<GetCompanySettingsResponse> {
        let store = self.store.open(&self.permit_company::<op::ListTasks>(&caller).await?);
        Ok(GetCompanySettingsResponse { settings: Some(settings(store.choices(caller.company()?).await?)) })
    }
}

fn choices(settings: CompanySettings) -> Result<Choices, Refusal> {
    let limit = |field, limit: u32| match limit {
        1..=MOST_RUNS => Ok(limit),
        _ => Err(input::invalid(field, format!("be 1 to {MOST_RUNS}; SetGate stops all runs"))),
    };
    let agent_limits = settings.agent_limits.iter().take(MOST_AGENT_LIMITS).map(|own| {
        Ok((input::id("agent_limits.agent_id", &own.agent_id)?, limit("agent_limits.max_runs", own.max_runs)?))
    });
    let agent_limits: BTreeMap<_, _> = agent_limits.collect::<Result<_, Refusal>>()?;
    if agent_limits.len() < settings.agent_limits.len() {
        return Err(input::invalid("agent_limits", format!("name at most {MOST_AGENT_LIMITS} agents, each once")));
    }
    let give_up_after = parse::millis("settings.give_up_after", settings.give_up_after)?;
    Ok(Choices {
        company: Company {
            give_up_after,
            retry: parse::retry_policy(settings.retry_policy)?,
            direct_chats: settings.direct_chats,
        },
        max_runs: settings.max_runs.map(|runs| limit("max_runs", runs)).transpose()?,
        max_runs_per_agent: settings.max_runs_per_agent.map(|runs| limit("max_runs_per_agent", runs)).transpose()?,
        agent_limits: agent_limits.into_iter().collect(),
    })
}

fn settings(Choices { company, max_runs, max_runs_per_agent, agent_limits }: Choices) -> CompanySettings {
    let retry_policy =
        RetryPolicy { continuations: company.retry.continuations, delay: company.retry.delay.map(duration) };
    CompanySettings {
        give_up_after: company.give_up_after.map(duration),
        max_runs,
        max_runs_per_agent,
        agent_limits: agent_limits.into_iter().map(|(agent_id, max_runs)| AgentLimit { agent_id, max_runs }).collect(),
        retry_policy: Some(retry_policy).filter(|policy| *policy != RetryPolicy::default()),
        direct_chats: company.direct_chats,
    }
}
