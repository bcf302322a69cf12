//! Enum values as the policy, the audit trail and the command line spell them: in lower case, without their prefix.

use crate::authority::{Decision, Operation, PrincipalKind, Role, Trust};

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
