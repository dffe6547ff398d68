//! The weights of a step's component, each leading to its lineage.

use std::sync::Arc;

use super::RunTab;
use crate::{
    app::{Acted, Level, Link, Shell, search::Choice},
    engine::{background::jobs::Job, weights::Weight},
    format::{onnx::Model, weights::Entry},
    tensor::counted,
};

fn is_traced(weight: &Weight) -> bool {
    matches!(weight.node, Ok(Some(_)))
}

impl RunTab {
    pub fn weights_of_step(&self, shell: &mut Shell) -> Acted {
        if let Some(decoder) = self.pipeline.as_foreign_decoder() {
            let weights = decoder.weights();
            let choice = |entry: &Entry| Choice::new(&entry.name, entry.type_text(), Link::Weight(entry.name.clone()));
            shell.choose(&counted(weights.len(), "weight"), weights.entries().map(choice).collect());
            return Ok(());
        }
        let step = self.selected_step(shell);
        let invoke = self.plan().invokes().find(|&(other, _)| Some(other) == step);
        let (_, invoke) = invoke.ok_or("select a step that invokes a component")?;
        let model = invoke.component.and_then(|id| self.program().graph(id));
        let model = model.ok_or_else(|| format!("`{}` has no graph that could be read", invoke.name))?;
        shell.start(Job::TraceWeights {
            component: invoke.name.to_string(),
            model: model.clone(),
            lineage: self.lineage.clone(),
        });
        Ok(())
    }

    pub fn list_weights(&self, component: &str, model: &Arc<Model>, mut weights: Vec<Weight>, shell: &mut Shell) {
        if weights.is_empty() {
            return shell.say(Level::Info, format!("`{component}` has no weights"));
        }
        weights.sort_by_key(is_traced);
        let untraced = match self.lineage {
            Some(_) => format!("{} with no lineage", weights.iter().filter(|weight| !is_traced(weight)).count()),
            None => "and no manifest to trace them in".into(),
        };
        let choices = weights.iter().map(|weight| self.weight_choice(model, weight)).collect();
        shell.choose(&format!("{component}: {}, {untraced}", counted(weights.len(), "weight")), choices);
    }

    fn weight_choice(&self, model: &Arc<Model>, weight: &Weight) -> Choice {
        let tensor = &model.graph.initializer[weight.index];
        let values = Link::Initializer(model.clone(), weight.index);
        let (note, link) = match (&weight.node, &self.lineage) {
            (Ok(Some(node)), Some(lineage)) => {
                let source = lineage.sources_of(*node).first().and_then(|&source| lineage.node(source));
                let note = source.map_or("no source".into(), |source| format!("from {}", source.codec.name()));
                (note, Link::Vertex(*node))
            }
            (Err(why), _) => (why.to_string(), values),
            (_, Some(_)) => ("no lineage".into(), values),
            (_, None) => (String::new(), values),
        };
        Choice::new(tensor.name(), format!("{} {note}", tensor.type_text()), link)
    }
}
