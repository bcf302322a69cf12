//! Choosing what to show. Tasks that are alike get the same decision, so authority is asked about one of each sort.
//! It says whether its policy allows that, and so stays the only judge.

use std::collections::HashMap;
use std::hash::Hash;

use belay_api::Reason;
use belay_api::authority::{Answer, Decision, Operation, Principal, Resource};

use super::{Caller, Guard, LARGEST_BATCH, Op, Target, question};
use crate::Result;

/// All of a question, but for a task's id and agent where those are somebody else's. See `Answer.for_alike`.
fn sort<'a>(caller: &Caller, operation: Operation, target: &'a Target) -> impl Eq + Hash + use<'a> {
    let Resource {
        company_id,
        task_id,
        run_id,
        workspace_id,
        agent_id,
        private,
        readers,
        principal_name,
        principal_kind,
    } = target.facts();
    let task = (task_id.is_empty() || caller.principal().task_ids.contains(task_id)).then_some(task_id);
    let agent = (agent_id.is_empty() || caller.names().contains(&agent_id.as_str())).then_some(agent_id);
    (operation, company_id, task, run_id, workspace_id, agent, private, readers, principal_name, principal_kind)
}

impl Guard {
    /// Which of the targets the caller may do `O` to, for choosing what to show. A page costs one round trip.
    pub async fn filter<O: Op>(&self, caller: &Caller, targets: &[Target]) -> Result<Vec<bool>> {
        self.filter_each(caller, &Vec::from_iter(targets.iter().map(|target| (O::OPERATION, target)))).await
    }

    /// The same, with an operation for each target.
    pub async fn filter_each(&self, caller: &Caller, asked: &[(Operation, &Target)]) -> Result<Vec<bool>> {
        let (mut places, mut samples, mut sample_of) = (HashMap::new(), Vec::new(), Vec::with_capacity(asked.len()));
        for &(operation, target) in asked {
            sample_of.push(*places.entry(sort(caller, operation, target)).or_insert_with(|| {
                samples.push((operation, target));
                samples.len() - 1
            }));
        }
        let answers = self.answers(caller, &samples).await?;
        let mut allowed: Vec<_> = sample_of.iter().map(|sample| is_allowed(&answers[*sample])).collect();

        let is_unanswered = |place: &usize| {
            let sample = sample_of[*place];
            !answers[sample].for_alike && samples[sample].1 != asked[*place].1
        };
        let rest: Vec<_> = (0..asked.len()).filter(is_unanswered).collect();
        let questions: Vec<_> = rest.iter().map(|place| asked[*place]).collect();
        for (place, answer) in rest.into_iter().zip(self.answers(caller, &questions).await?) {
            allowed[place] = is_allowed(&answer);
        }
        Ok(allowed)
    }

    /// Whether the caller may do `O` to every task that is not private. Then only the others' facts need be read.
    pub async fn allows_all_public<O: Op>(&self, caller: &Caller) -> Result<bool> {
        let (company, names) = (caller.company()?, caller.names());
        if !caller.principal().task_ids.is_empty() {
            return Ok(false);
        }
        let stranger = ["a", "b", "c"].into_iter().find(|name| !names.contains(name));
        let agents = [Some(names[0]), Some(names[1]), stranger, None];
        let sorts = agents.map(|agent| Target::company(company).task("any").assigned_to(agent.map(String::from)));
        let answers = self.answers(caller, &sorts.each_ref().map(|target| (O::OPERATION, target))).await?;
        Ok(answers.iter().all(|answer| answer.for_alike && is_allowed(answer)))
    }

    async fn answers(&self, caller: &Caller, asked: &[(Operation, &Target)]) -> Result<Vec<Answer>> {
        let mut all = Vec::new();
        for batch in asked.chunks(LARGEST_BATCH) {
            let questions = batch.iter().map(|(operation, target)| question(*operation, target)).collect();
            let (principal, answers) = self.ask(caller, questions, true).await?;
            // The targets may name only the readers of `Caller::names`.
            if principal.responsible_person != caller.principal().responsible_person
                && batch.iter().any(|(_, target)| target.is_private())
            {
                return Err(Reason::Unavailable
                    .because("the agent's responsible person has just changed: repeat the call")
                    .into());
            }
            let is_sorted = sorts_alike(&principal, caller.principal());
            all.extend(answers.into_iter().map(|it| Answer { for_alike: it.for_alike && is_sorted, ..it }));
        }
        Ok(all)
    }
}

/// The questions were sorted for the caller as they were first seen.
fn sorts_alike(now: &Principal, seen: &Principal) -> bool {
    (&now.name, &now.responsible_person, &now.task_ids) == (&seen.name, &seen.responsible_person, &seen.task_ids)
}

fn is_allowed(answer: &Answer) -> bool {
    answer.decision() == Decision::Allowed
}
