//! Phase 1 for the steps.

use super::{Contract, field::Field, model::*};

const KINDS: &[(&str, &str)] = &[
    ("sequence", "steps"),
    ("invoke", "component inputs outputs"),
    ("loop", "setup steps continue_when max_iterations termination iteration carried"),
    ("branch", "predicate cases default outputs"),
    ("emit", "value output mode when valid_length axis stream"),
];

pub fn steps(field: &Field) -> Steps {
    Steps { list: field.list(step), origin: field.origin() }
}

fn step(field: &Field) -> Step {
    let kind = match field.tagged(KINDS) {
        "invoke" => StepKind::Invoke(Box::new(Invoke {
            component: field.need("component").name(),
            inputs: field.or_empty("inputs").map(Field::name),
            outputs: field.or_empty("outputs").map(Field::name),
        })),
        "loop" => StepKind::Loop(Box::new(read_loop(field))),
        "branch" => StepKind::Branch(Box::new(Branch {
            predicate: field.need("predicate").name(),
            arms: arms(field, step),
            outputs: field
                .or_empty("outputs")
                .map(|join| arms(join.only("cases default"), Field::name)),
        })),
        "emit" => StepKind::Emit(Box::new(emit(field))),
        _ => StepKind::Sequence(steps(&field.need("steps"))),
    };
    Step { kind, origin: field.origin() }
}

fn read_loop(field: &Field) -> Loop {
    field.optional("termination", |termination| termination.choice("predicate generation_eos"));
    Loop {
        setup: steps(&field.or_empty("setup")),
        body: steps(&field.need("steps")),
        continue_when: field.need("continue_when").name(),
        max_iterations: field.need("max_iterations").name(),
        iteration: field.optional("iteration", |iteration| {
            (
                iteration.only("value contract").need("value").name(),
                Contract::read(&iteration.need("contract")),
            )
        }),
        carried: field.or_empty("carried").list(|carry| Carry {
            cell: carry.only("cell initial next").need("cell").name(),
            initial: carry.optional("initial", Field::name),
            next: carry.need("next").name(),
        }),
    }
}

fn arms<'a, T>(field: &Field<'a>, read: fn(&Field<'a>) -> T) -> Arms<T> {
    Arms {
        cases: field.need("cases").map(read),
        default: field.optional("default", read),
    }
}

fn emit(field: &Field) -> Emit {
    let mode = field.need("mode").word(EmitMode::ALL);
    let value = if mode.is_revision() {
        field.get("value")
    } else {
        Some(field.need("value"))
    };
    Emit {
        value: value.map(|value| value.name()),
        output: field.need("output").name(),
        mode,
        when: field.optional("when", Field::name),
        valid_length: field.optional("valid_length", Field::name),
        axis: field.optional("axis", Field::count),
        stream: field.optional("stream", Field::name),
    }
}
