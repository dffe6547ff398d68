//! Going back, stopping on conditions, going into the operators, and forks.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    graphs::{F16, F32, Graph, I64},
    support::{Answer, Scratch, call, command, fixture},
    terminal::Terminal,
};

fn on_demo(commands: &str, flags: &[&str]) -> Answer {
    Scratch::empty().script(&fixture("shapes"), commands, flags)
}

/// The counter, with its one component made of this graph, which is given `a` and `b` and makes `sum`.
pub fn counter_with(graph: impl FnOnce(Graph) -> Graph) -> Scratch {
    let package = Scratch::of("counter");
    graph(Graph::default().input("a", I64, "batch 1").input("b", I64, "batch 1"))
        .output("sum")
        .save(&package, "add");
    package
}

/// The same in floats.
pub fn float_counter_with(graph: impl FnOnce(Graph) -> Graph) -> Scratch {
    let package = Scratch::of("counter")
        .edit("&rows {dtype: int64", "&rows {dtype: float32")
        .edit("{dtype: int64, shape: [batch, length]", "{dtype: float32, shape: [batch, length]");
    graph(Graph::default().input("a", F32, "batch 1").input("b", F32, "batch 1"))
        .output("sum")
        .save(&package, "add");
    package
}

#[test]
fn any_walk_under_any_budget_sees_the_values_of_a_straight_run() {
    const LAST: usize = 27;
    let seen = |commands: &str, budget: &str| {
        let answer = on_demo(
            &commands.replace(';', ";print latent_state;print schedule;"),
            &["--steps", "4", "--history-budget", budget],
        )
        .succeeds();
        answer
            .messages()
            .into_iter()
            .filter(|message| message.starts_with("latent_state"))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    // The cell is there from the pause after the four invocations of the setup.
    let straight = seen(&format!("step 4;{}", "step;".repeat(LAST - 4)), "1GiB");
    let iteration_starts = [4, 9, 14, 19, 24];
    for (seed, budget) in ["0", "30KiB", "100KiB", "1GiB"].into_iter().enumerate() {
        let (mut random, mut at, mut commands, mut expected) =
            (Rng::with_seed(seed as u64), 4, "goto 4;".to_owned(), vec![&straight[0]]);
        while expected.len() < 60 {
            let target = random.usize(4..=LAST);
            let (command, next) = match random.u8(..6) {
                0 => ("step".into(), Some(at + 1)),
                1 | 2 => ("back".into(), Some(at - 1)),
                3 => ("next".into(), iteration_starts.into_iter().find(|&start| start > at)),
                4 => ("previous".into(), iteration_starts.into_iter().rfind(|&start| start < at)),
                _ => (format!("goto {target}"), Some(target)),
            };
            if let Some(next) = next.filter(|next| (4..=LAST).contains(next)) {
                (at, commands) = (next, format!("{commands}{command};"));
                expected.push(&straight[at - 4]);
            }
        }
        assert_eq!(Vec::from_iter(&seen(&commands, budget)), expected, "under {budget}: {commands}");
    }
}

#[test]
fn a_recomputed_value_that_differs_is_not_passed_off_as_the_original() {
    let package = float_counter_with(|graph| graph.node("noise = RandomUniformLike a").node("sum = Add a noise"));
    let walk = |budget| {
        package.script(
            package.root(),
            "step 2;print total;continue;goto 2;print total",
            &["--input", "start=0", "--steps", "9", "--history-budget", budget],
        )
    };
    let kept = walk("1GiB").succeeds();
    assert_eq!((kept.messages()[0], kept.messages().len()), (kept.messages()[1], 3));
    walk("0").says("from invocation 0 on they are not the original ones");
}

#[test]
fn conditions_stop_a_run_and_say_on_what_values() {
    let package = Scratch::of("counter");
    let stopped = |condition| {
        let answer = package.run(&["--input", "start=1", "--steps", "9", "--break", condition]);
        assert_eq!(answer.status, i32::from(!answer.json["stopped"].is_null()));
        (
            answer.json["stopped"]["iteration"].as_u64(),
            answer.json["stopped"]["fired"].as_str().unwrap_or_default().to_owned(),
        )
    };
    assert_eq!(
        stopped("absmax(total) > 6"),
        (Some(3), "`absmax(total) > 6` fired: absmax(total) is 7".into())
    );
    assert_eq!(
        stopped("changed(total)"),
        (Some(1), "`changed(total)` fired: total went from 1 to 3".into())
    );
    assert_eq!(stopped("add").0, Some(0));
    assert_eq!(stopped("component != 'add' || (total >= 9 && !(iteration < 5))").0, Some(5));
    assert_eq!(stopped("changed(stride) || nonfinite(total) || invocation == 9").0, None);
    for (slip, hint) in [
        ("absmax(totl) > 1", "did you mean `total`"),
        ("iteration = 3", "must be compared"),
        ("component == \"ad\"", "`add`"),
        ("maxabs(total) > 1", "no function"),
        ("(total > 1", "`)`"),
        ("", "ends too soon"),
    ] {
        let output = command(&["run", package.root(), "--break", slip])
            .assert()
            .code(2)
            .get_output()
            .stderr
            .clone();
        assert!(
            String::from_utf8_lossy(&output).contains(hint),
            "{slip}: {}",
            String::from_utf8_lossy(&output)
        );
    }
}

#[test]
fn going_back_stops_at_conditions_too() {
    for budget in ["0", "1GiB"] {
        let flags = ["--steps", "4", "--history-budget", budget];
        on_demo("continue;break component == \"unet\" && iteration == 1;rewind", &flags)
            .says("breakpoint: iteration 1/4, 11 invocations");
        on_demo("continue;break changed(latent_state);rewind;rewind", &flags)
            .says("breakpoint: iteration 3/4, 19 invocations");
        on_demo("continue;rewind", &flags).says("paused: 0 invocations");
    }
}

#[test]
fn the_first_bad_value_is_traced_past_a_harmless_mask() {
    let masked = |graph: Graph| {
        (graph.constant("mask", F32, &[2], &[0.0, f32::NEG_INFINITY]).ints("last", &[-1]))
            .node("scores = Add a mask")
            .node("weights = Softmax scores")
            .node("one = ReduceSum weights last")
    };
    let blamed = |package: Scratch, start: &str| {
        let answer = package.run(&["--input", &format!("start={start}"), "--break", "nonfinite"]);
        (
            answer.json["stopped"]["node"].clone(),
            answer.json["stopped"]["iteration"].clone(),
            answer.json["findings"].to_string(),
        )
    };
    assert_eq!(
        blamed(float_counter_with(|graph| masked(graph).node("sum = Add a one")), "1").1,
        Value::Null
    );
    let (node, iteration, _) = blamed(
        float_counter_with(|graph| masked(graph).node("less = Sub a one").node("sum = Sqrt less")),
        "2",
    );
    assert_eq!((node, iteration), (json!("n_sum"), json!(2)));
    let (node, _, text) = blamed(
        float_counter_with(|graph| {
            masked(graph.node("huge = Exp a"))
                .node("both = Add huge mask")
                .node("sum = ReduceSum both last")
        }),
        "99",
    );
    assert!(node == "n_huge" && text.contains("it turns to NaN at Add `n_both`"), "{text}");
    let (node, _, text) = blamed(
        float_counter_with(|graph| graph.constant("w", F32, &[], &[f32::INFINITY]).node("sum = Mul a w")),
        "1",
    );
    assert!(node.is_null() && text.contains("the weight `w` holds 1 Inf"), "{text}");
}

#[test]
fn headroom_sees_the_overflow_that_the_cpu_hides() {
    let package = float_counter_with(|graph| {
        graph
            .node(&format!("half = Cast a to={F16}"))
            .node("square = Mul half half")
            .node("root = Sqrt square")
            .node("sum = Cast root to=1")
    });
    let list = package.path("keep.json");
    // The smallest budget hands each value from one excerpt to the next.
    for budget in ["1", "1GiB"] {
        let answer = package
            .run(&[
                "--input",
                "start=300",
                "--break",
                "nonfinite",
                "--headroom",
                &list,
                "--probe-budget",
                budget,
            ])
            .succeeds();
        let peaks: Vec<_> = answer.json["headroom"]
            .as_array()
            .unwrap()
            .iter()
            .map(|peak| peak["absmax"].as_f64())
            .collect();
        assert_eq!(peaks, [90000.0, 300.0, 300.0, 300.0].map(Some));
        assert_eq!(
            serde_json::from_str::<Value>(&package.text("keep.json")).unwrap(),
            json!({"add": ["n_square", "n_root"]})
        );
    }
}

#[test]
fn a_value_inside_a_graph_can_be_saved_and_a_failing_node_is_found() {
    let package = counter_with(|graph| {
        graph
            .ints("table", &[0, 1, 2, 3])
            .node("twice = Add a a")
            .node("sum = Gather table twice")
    });
    let commands = format!("into add;probe twice;save {};times;out;step;into add", package.path("twice.npy"));
    package
        .script(package.root(), &commands, &["--input", "start=1"])
        .says("slowest: n_")
        .says("Gather `n_sum` fails on `table` int64[4]");
    assert_eq!(package.array::<i64>("twice.npy"), (vec![1, 1], vec![2]));
}

#[test]
fn a_fork_goes_its_own_way_and_the_original_is_kept() {
    let package = Scratch::of("counter");
    for budget in ["0", "1GiB"] {
        let commands = "step 2;fork big stride=100;continue;print trail;goto 0;continue;print trail;switch main;continue;print trail;compare;fork steps=1;continue;print trail";
        let answer = package
            .script(
                package.root(),
                commands,
                &["--input", "start=0", "--steps", "4", "--history-budget", budget],
            )
            .succeeds();
        let trails: Vec<_> = answer
            .messages()
            .into_iter()
            .filter(|message| message.starts_with("trail"))
            .map(|message| message.splitn(4, ' ').last().unwrap())
            .collect();
        assert_eq!(trails, ["2 4 104 204", "2 4 104 204", "2 4 6 8", "2"]);
        answer.says("big and main differ from iteration 3");
    }
    let refused = |change| package.script(package.root(), &format!("step;fork {change}"), &["--input", "start=0"]);
    assert_eq!(
        refused("total=[1,2]")
            .says("`total` is int64[1,1], and cannot be `[1,2]`: that is int64[2]")
            .says("paused: iteration 1/3")
            .status,
        1
    );
    on_demo("step 5;fork request.seed=3", &[]).says("no later step reads `request.seed`");
}

#[test]
fn two_keys_lead_from_the_black_picture_to_the_operator() {
    let mut terminal = Terminal::open(&["demo", "--overflow", "--steps", "3"]);
    terminal
        .see("paused")
        .press("c")
        .see("`image` is not finite; ! finds where that began");
    terminal
        .press("!")
        .see("Inside vae_decoder")
        .see("Cast `/vae_decoder/up1/Cast` gives");
    terminal
        .press("S")
        .see("Mul `/vae_decoder/up1/Mul`")
        .press("o")
        .see("Last: vae_decoder");
    terminal.press("C").see(" 0 invocations of 22").press("q").ends_well();
}

#[test]
fn two_forks_are_shown_side_by_side() {
    let mut terminal = Terminal::open(&["demo", "--steps", "3"]);
    terminal
        .see("paused")
        .press("nn")
        .see("iteration 1/3")
        .press("F")
        .see(":fork latent_state=")
        .press("0\r")
        .see("now in the fork fork1");
    terminal
        .press("=")
        .see("RMS distance in latent_state")
        .see(" main ")
        .see(" fork1 ")
        .press("q")
        .ends_well();
}

#[test]
fn the_variant_draws_a_black_picture() {
    let scratch = Scratch::empty();
    call(&["demo", "--overflow", "--write", scratch.root()]).succeeds();
    scratch.run(&["--steps", "3"]).succeeds();
    let (_, image) = scratch.array::<f32>("out/image.npy");
    assert!(image.iter().filter(|x| x.is_nan()).count() > image.len() * 9 / 10);
}
