//! Settings from code and from the environment.

use burn_mesh::{Error, Mesh, Precision};
use burn_mesh_tests::check::{assert_fails, assert_usable};
use burn_mesh_tests::layout::OpenMesh;
use burn_mesh_tests::process::alone;

/// Makes a machine with GPUs look like one without.
const NO_GPUS: (&str, &str) = ("CUDA_VISIBLE_DEVICES", "");
/// Leaves wgpu with a software adapter at most, which is never chosen unasked.
const ONLY_LAVAPIPE: (&str, &str) = ("VK_LOADER_DRIVERS_SELECT", "*lvp*");

#[track_caller]
fn assert_refused(result: Result<Mesh, Error>, words: &[&str]) {
    let message = assert_fails(result, words);
    assert_eq!(message.lines().count(), 1, "{message}");
}

#[test]
fn a_bad_list_of_members_is_quoted() {
    for members in ["tpu:0", "cpu*0", "cpu*two", "cuda:first", "wgpu", "wgpu:99"] {
        assert_refused(Mesh::builder().members(members).build(), &[members]);
    }
    assert_refused(Mesh::builder().members("cpu,gpu").build(), &["gpu", "cuda"]);
}

#[test]
fn a_misspelt_strategy_is_quoted_beside_the_choices() {
    assert_refused(Mesh::builder().members("cpu*2").strategy("dtaa").build(), &["dtaa", "data"]);
}

#[test]
fn degrees_that_do_not_suit_the_mesh_are_refused_with_the_cause() {
    for (strategy, cause) in [
        ("fsdp=2,tensor=4", "multiply to 8, and the mesh has 4"),
        ("fsdp=2", "multiply to 2"),
        ("fsdp,tensor=3", "multiply to 3"),
        ("fsdp,tensor", "all but one"),
        ("data=2,data=2", "once"),
        ("data=0", "above zero"),
        ("data=-4", "above zero"),
        ("zero=2,fsdp=2", "one of them"),
        ("auto,data=4", "fsdp=2,tensor=2"),
        ("data=4,", "fsdp=2,tensor=2"),
    ] {
        assert_refused(Mesh::builder().strategy(strategy).members("cpu*4").build(), &[strategy, cause]);
    }
    assert_usable(&OpenMesh::new(Mesh::builder().strategy(" FSDP , Tensor = 2 ").members("cpu*4")).device());
}

#[test]
fn a_gpu_that_cannot_be_reached_is_one_error() {
    alone((), &[NO_GPUS], || assert_refused(Mesh::builder().members("cuda:0").build(), &["cuda"]));
}

#[test]
fn a_misspelt_value_names_its_variable() {
    for variable @ (name, value) in [
        ("BURN_MESH_MEMBERS", "cpus*2"),
        ("BURN_MESH_STRATEGY", "dtaa"),
        ("BURN_MESH_PRECISION", "bf61"),
        ("BURN_MESH_MEMORY", "plenty"),
        ("BURN_MESH_EXPLAIN", "please"),
    ] {
        alone(variable, &[variable], || assert_refused(Mesh::auto(), &[&name.to_lowercase(), value]));
    }
}

#[test]
fn a_misspelt_variable_is_not_ignored() {
    for (name, meant) in [("BURN_MESH_MEMBER", "burn_mesh_members"), ("BURN_MESH_PRECISON", "burn_mesh_precision")] {
        alone(name, &[(name, "cpu*2")], || assert_refused(Mesh::auto(), &[&name.to_lowercase(), meant]));
    }
}

#[test]
fn variables_override_the_builder_only_when_it_reads_them() {
    let variables = [("BURN_MESH_MEMBERS", "cpu*3"), ("BURN_MESH_PRECISION", "bf16"), ("BURN_MESH_MEMORY", "64MiB")];
    alone((), &variables, || {
        let builder = || Mesh::builder().members("cpu*2").precision(Precision::Tf32);
        let describe = |mesh: &Mesh| (mesh.members().len(), mesh.precision().to_string());
        assert_eq!(describe(&OpenMesh::new(builder())), (2, "tf32".into()));
        assert_eq!(describe(&OpenMesh::new(builder().read_env())), (3, "bf16".into()));
        let auto = Mesh::auto().unwrap();
        assert_eq!(describe(&auto), (3, "bf16".into()));
        auto.close();
    });
}

#[test]
fn the_fallback_serves_where_there_is_no_gpu_and_no_other_choice() {
    alone((), &[NO_GPUS, ONLY_LAVAPIPE], || {
        let builder = || Mesh::builder().fallback_members("cpu*3").read_env();
        let mesh = OpenMesh::new(builder());
        assert_eq!(mesh.members().len(), 3);
        assert_eq!(mesh.precision().to_string(), "f32");
        assert_usable(&mesh.device());
        assert_eq!(OpenMesh::new(builder().members("cpu*2")).members().len(), 2);
    });
}
