//! What a finding is an instance of. Each rule is a value beside the code that reports it.

#[derive(Debug, serde::Serialize)]
pub struct Rule {
    /// What users type after `explain`, and find in JSON: `run/kernel`. It is a promise.
    #[serde(rename = "rule")]
    pub id: &'static str,
    pub fires_when: &'static str,
    pub protects: &'static str,
    pub usual_cause: &'static str,
    pub mend: &'static str,
}

impl Rule {
    pub fn sections(&self) -> [(&'static str, &'static str); 4] {
        [
            ("Fires when", self.fires_when),
            ("Protects", self.protects),
            ("Usual cause", self.usual_cause),
            ("To fix", self.mend),
        ]
    }
}
