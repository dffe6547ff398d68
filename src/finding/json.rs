//! A finding as a JSON object.

use serde_json::{Value, json};

use super::{Finding, Place, Printout};

fn place_json(place: &Place) -> Value {
    let (line, column) = place.line_column();
    json!({"file": place.source.name, "line": line, "column": column})
}

impl Finding {
    pub fn to_json(&self) -> Value {
        let mut object = self.place.as_ref().map_or(json!({}), place_json);
        let subject = self.subject.as_deref().or(self.path.is_none().then_some(self.rule.id));
        let texts = [
            ("rule", Some(self.rule.id)),
            ("severity", Some(self.severity.name())),
            ("message", Some(&self.message)),
            ("path", self.path.as_deref()),
            ("subject", subject),
            ("expected", self.sides.as_ref().map(|(expected, _)| &**expected)),
            ("found", self.sides.as_ref().map(|(_, found)| &**found)),
            ("proof", self.proof.as_deref()),
            ("help", self.help.as_deref()),
        ];
        for (key, text) in texts {
            if let Some(text) = text {
                object[key] = text.into();
            }
        }
        for (key, value) in self.scene.iter().flat_map(|scene| Printout::json_of(scene).fields) {
            object[key] = value;
        }
        let related = |(place, label): &(Place, String)| {
            let mut object = place_json(place);
            object["label"] = label.as_str().into();
            object
        };
        if !self.related.is_empty() {
            object["related"] = self.related.iter().map(related).collect();
        }
        object
    }
}
