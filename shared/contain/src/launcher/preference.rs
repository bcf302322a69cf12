//! Which containers to try, in what order, and what to say when the kernel allows none.

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::protocol::{Containment, Plan};

/// The containment to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Preference {
    /// A PID namespace, or a cgroup where the kernel forbids that.
    #[default]
    Auto,
    PidNamespace,
    Cgroup,
}

/// Best first. Hiding the real directory matters most. Next comes a /proc whose pids are the ones that commands use,
/// which a cgroup has anyway and a PID namespace has only by mounting its own.
const PLANS: [Plan; 5] = [
    Plan { containment: Containment::PidNamespace, mount_namespace: true, own_proc: true },
    Plan { containment: Containment::Cgroup, mount_namespace: true, own_proc: false },
    Plan { containment: Containment::PidNamespace, mount_namespace: true, own_proc: false },
    Plan { containment: Containment::Cgroup, mount_namespace: false, own_proc: false },
    Plan { containment: Containment::PidNamespace, mount_namespace: false, own_proc: false },
];

impl Preference {
    pub(super) fn plans(self) -> impl Iterator<Item = Plan> {
        PLANS.into_iter().filter(move |plan| match self {
            Preference::Auto => true,
            Preference::PidNamespace => plan.containment == Containment::PidNamespace,
            Preference::Cgroup => plan.containment == Containment::Cgroup,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Preference::Auto => "auto",
            Preference::PidNamespace => "pid-namespace",
            Preference::Cgroup => "cgroup",
        }
    }
}

impl fmt::Display for Preference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Preference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Preference, Error> {
        [Preference::Auto, Preference::PidNamespace, Preference::Cgroup]
            .into_iter()
            .find(|preference| preference.name() == text)
            .ok_or_else(|| Error::BadPreference(text.to_owned()))
    }
}

/// Why the last, and so the least demanding, plan of each containment failed.
#[derive(Default)]
pub(super) struct Refusals {
    pid_namespace: Option<String>,
    cgroup: Option<String>,
}

impl Refusals {
    pub(super) fn record(&mut self, plan: Plan, error: &Error) {
        let slot = match plan.containment {
            Containment::PidNamespace => &mut self.pid_namespace,
            Containment::Cgroup => &mut self.cgroup,
        };
        *slot = Some(error.to_string());
    }

    pub(super) fn into_error(self) -> Error {
        let (allow_namespaces, allow_cgroup) = if rustix::process::geteuid().is_root() {
            ("grant CAP_SYS_ADMIN (`docker run --cap-add SYS_ADMIN`)", "mount cgroup v2 writable")
        } else {
            (
                "allow user namespaces (sysctl user.max_user_namespaces; on Ubuntu, \
                 kernel.apparmor_restrict_unprivileged_userns=0)",
                "run in a cgroup of your own (`systemd-run --user --scope belay run ...`)",
            )
        };
        let (whys, fixes): (Vec<_>, Vec<_>) = [(self.pid_namespace, allow_namespaces), (self.cgroup, allow_cgroup)]
            .into_iter()
            .filter_map(|(why, fix)| Some((why?, fix)))
            .unzip();
        Error::Unavailable { why: whys.join(", and "), fix: fixes.join(", or ") }
    }
}
