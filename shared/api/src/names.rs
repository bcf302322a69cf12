//! Names as the policy, the audit trail and the command line spell them. An enum value's is in lower case, without its
//! prefix.

use crate::authority::{Decision, Operation, Principal, PrincipalKind, Role, Trust};

macro_rules! named {
    ($($name:ident: $prefix:literal),+) => {$(
        impl $name {
            pub fn name(self) -> String {
                self.as_str_name().trim_start_matches($prefix).to_lowercase()
            }

            /// Every value but "unspecified".
            pub fn all() -> impl Iterator<Item = Self> {
                (1..).map_while(|number| Self::try_from(number).ok())
            }
        }
    )+};
}

named!(Decision: "DECISION_", Operation: "OPERATION_", PrincipalKind: "PRINCIPAL_KIND_", Role: "ROLE_", Trust: "TRUST_");

impl Principal {
    /// The name that a company's records give it. A member may have the same one as a visiting instance admin.
    pub fn shown_name(&self) -> String {
        if self.visiting { format!("{} (instance admin)", self.name) } else { self.name.clone() }
    }
}
