//! Where in a run a finding was made.

use std::fmt;

use serde::Serialize;

use super::in_iteration;

/// Each part is `None` where it does not apply.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Scene {
    pub component: Option<String>,
    pub iteration: Option<u64>,
    /// Counted from 0, over all components.
    pub invocation: Option<usize>,
    /// The input that is at fault.
    pub port: Option<String>,
    /// The label of the node that is at fault.
    pub node: Option<String>,
    /// The file and line at which a recorded program made the call.
    pub site: Option<String>,
}

/// `decoder, iteration 3, called at app.py:12`
impl fmt::Display for Scene {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let call = self.component.as_ref().map(|name| in_iteration(name, self.iteration));
        let site = self.site.as_ref().map(|site| format!("called at {site}"));
        f.write_str(&Vec::from_iter(call.into_iter().chain(site)).join(", "))
    }
}
