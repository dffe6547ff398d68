//! Why a text is not a condition.

#[derive(Debug, thiserror::Error)]
#[error("in the condition `{text:.200}`: {fault}")]
pub struct ConditionError {
    pub text: String,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("a quote is not closed")]
    OpenQuote,
    #[error("it has more than {0} words and signs")]
    TooLong(usize),
    #[error("it ends too soon")]
    EndsEarly,
    #[error("a `)` is missing")]
    OpenBracket,
    #[error("`{0}` is out of place; join tests with && or ||, and compare with ==")]
    OutOfPlace(String),
    #[error("`nonfinite` and `changed` cannot be joined")]
    BeforeAndAfter,
    #[error("a component is compared with == or !=, not `{0}`")]
    ComponentComparison(String),
    #[error("`{0}(…)` must be compared with a number")]
    BareStatistic(String),
    #[error("`{0}` must be compared with a number, as in `{0} == 3`")]
    BareCounter(String),
    #[error("there is no {noun} `{name}`; {hint}")]
    Unknown {
        noun: &'static str,
        name: String,
        hint: String,
    },
    #[error("`{name}` is {contract}, not one number; try `absmax({name})`")]
    NotOneNumber { name: String, contract: String },
}
