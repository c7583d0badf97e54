//! Lets a caller see each graph on the way to a plan.

use burn_mesh_ir::Graph;

/// Is shown each graph, under the name of the pass that made it.
pub type Watch<'a> = &'a mut dyn FnMut(&str, &Graph);

pub fn unwatched(_: &str, _: &Graph) {}

/// Shows the result of a pass. Debug builds also check it.
pub fn show(watch: Watch, name: &str, graph: &Graph) {
    debug_assert_eq!(burn_mesh_ir::check(graph).err().map(|error| error.to_string()), None, "after {name}");
    watch(name, graph);
}

pub fn pass(watch: Watch, name: &str, graph: Graph) -> Graph {
    show(watch, name, &graph);
    graph
}
