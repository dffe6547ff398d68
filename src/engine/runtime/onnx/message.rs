//! ONNX Runtime's messages, as users should read them.

const MAX_REASON_CHARS: usize = 600;

/// One line, without the places and signatures in ONNX Runtime's own source code.
pub fn tidy(message: &str) -> String {
    let mut kept = Vec::new();
    let mut words = message.split_whitespace().peekable();
    while let Some(word) = words.next() {
        if !is_source_place(word) {
            kept.push(word);
            continue;
        }
        // A C++ signature follows, up to the bracket that closes its parameters.
        let mut signature = words.clone();
        let is_signature = signature.clone().take(4).any(|word| word.contains("::"));
        if is_signature && signature.any(|word| word.ends_with(')')) {
            signature.next_if_eq(&"const");
            words = signature;
        }
    }
    kept.join(" ").chars().take(MAX_REASON_CHARS).collect()
}

/// `/src/core/graph/model.cc:340`
fn is_source_place(word: &str) -> bool {
    let Some((file, line)) = word.rsplit_once(':') else {
        return false;
    };
    (file.ends_with(".cc") || file.ends_with(".h")) && line.parse::<u32>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::tidy;

    #[test]
    fn a_reason_loses_the_source_code_around_it() {
        let message = "Failed: /src/ops.cc:24 void ns::Op::Check(const ns::Info&, int) const (mode < 2) was false.\n";
        assert_eq!(tidy(message), "Failed: (mode < 2) was false.");
        assert_eq!(tidy("ops.cc:24 Check node (add) is wrong"), "Check node (add) is wrong");
    }
}
