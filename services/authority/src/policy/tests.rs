//! What holds under any policy file. The built-in one is tested by real calls, in the access matrix.

use std::collections::HashSet;

use cedar_policy::Schema;
use uuid::Uuid;

use super::*;
use crate::identity::{Key, Named, Person, Record, Standing};
use crate::principal::{Role, Trust};

const OURS: CompanyId = CompanyId(Uuid::from_u128(1));
const ANYTHING: &str = "permit (principal, action, resource);";

fn person(role: Role) -> Person {
    let who = Named { company: OURS, id: Uuid::nil(), name: "ada".into() };
    Person { who, role, grants: Vec::new(), standing: Standing::Member, oidc_subject: None }
}

fn agent(responsible: Option<Person>) -> Identity {
    let who = Named { company: OURS, id: Uuid::nil(), name: "bot".into() };
    let record = Some(Record { trust: Trust::Standard, grants: Vec::new(), responsible });
    Identity::Agent(Agent { who, key: Key::Standing, record })
}

fn task(company: CompanyId) -> Resource {
    Resource { company_id: company.to_string(), task_id: "t".into(), ..Resource::default() }
}

#[test]
fn the_schema_names_exactly_the_operations_of_the_api() {
    let (schema, _) = Schema::from_cedarschema_str(load::SCHEMA).unwrap();
    let groups: HashSet<_> = schema.action_groups().collect();
    let actions = schema.actions().filter(|action| !groups.contains(action));
    let actions: HashSet<_> = actions.map(|action| action.id().unescaped().to_owned()).collect();
    assert_eq!(actions, Operation::all().map(Operation::name).collect());
}

#[test]
fn no_policy_reaches_another_company() {
    let (policy, owner) = (Policy::parse(ANYTHING).unwrap(), Identity::Person(person(Role::Owner)));
    for operation in Operation::all() {
        let decide = |company| policy.decide(&owner, operation, &task(company)).unwrap().decision();
        assert_eq!(decide(OURS) == Decision::Allowed, operation != Operation::ManageInstance);
        assert_eq!(decide(CompanyId::INSTANCE) == Decision::Allowed, operation == Operation::WhoAmI, "{operation:?}");
        assert_eq!(decide(CompanyId(Uuid::max())), Decision::Hidden, "{operation:?}");
    }
}

#[test]
fn no_policy_gives_an_agent_more_than_its_responsible_person() {
    let viewers = r#"forbid (principal is Person, action in Action::"task:mutate", resource) when { principal.role == "viewer" };"#;
    let policy = Policy::parse(&format!("{ANYTHING}\n{viewers}")).unwrap();
    let stop = |responsible| policy.decide(&agent(responsible), Operation::StopRun, &task(OURS)).unwrap();
    assert_eq!(stop(Some(person(Role::Operator))).rule, "the rule at line 1");
    let (rule, grant) = (RESPONSIBLE_PERSON.into(), "task:mutate".into());
    let denied = Answer { decision: Decision::Denied.into(), rule, grant, for_alike: true };
    assert_eq!(stop(Some(person(Role::Viewer))), denied);
    assert_eq!(stop(None).decision(), Decision::Hidden);
    let orphan =
        |operation| policy.decide(&agent(None), operation, &task(OURS)).unwrap().decision() == Decision::Allowed;
    assert_eq!(
        Operation::all().filter(|it| orphan(*it)).collect::<Vec<_>>(),
        [Operation::WhoAmI, Operation::ReportRun, Operation::ReportEffect]
    );
}

#[test]
fn a_fault_is_named_by_its_line() {
    for (fault, cause) in [
        ("permit (principal, action, resource)\nwhen { resource.colour == 1 };", "line 4: "),
        (r#"permit (principal, action == Action::"fly", resource);"#, "line 3: "),
        ("permit (principal action, resource);", "line 3: "),
        ("permit (principal == ?principal, action, resource);", "line 3: "),
    ] {
        for ending in ["\n", "\r\n"] {
            let text = format!("// é\n{ANYTHING}\n{fault}\n").replace('\n', ending);
            let error = Policy::parse(&text).err().unwrap().to_string();
            assert!(error.starts_with(cause), "{fault}: {error}");
        }
    }
    assert!(Policy::parse("// nothing\n").is_err());
}
