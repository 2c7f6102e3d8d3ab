//! With other languages, build systems and MPICH. `make test-interop` runs these.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;
use crate::{c, mpi};

fn mpich(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("MPICH_PREFIX").expect("MPICH_PREFIX names an MPICH 5")).join(path)
}

fn mpich_compiler(wrapper: &str) -> Command {
    let mut command = Command::new(mpich(wrapper));
    command.env("MPICH_CC", "cc").arg("-pthread");
    command
}

fn mpiexec(program: &Path, libraries: [PathBuf; 2]) -> String {
    let mut command = launcher(mpich("bin/mpiexec"));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap());
    command.envs([("UCX_TLS", "sm,self"), ("MPIR_CVAR_CH4_NETMOD", "ucx")]);
    succeed(command.args(["-iface", "lo", "-n", "4"]).arg(program))
}

#[test]
#[ignore = "needs c++"]
fn both_headers_work_from_cxx() {
    let mut compiler = c::compiler("c++");
    passes(3, &Built::by(compiler.args(["-x", "c++"]).arg(program("c_api.c")).arg("-lnearwire")));
    let text = "#include <iostream>\n#include <mpi.h>\nint main() { MPI_Init(nullptr, nullptr); \
                std::cout << \"passed\\n\"; return MPI_Finalize(); }\n";
    passes(2, &Built::from_text(Command::new(installed("bin/nearwire-mpicxx")).args(STRICT), text));
}

#[test]
#[ignore = "needs gfortran and pkg-config"]
fn the_fortran_module_and_its_example_work() {
    let flags = succeed(
        Command::new("pkg-config")
            .args(["--libs", "nearwire"])
            .env("PKG_CONFIG_PATH", installed("lib/pkgconfig")),
    );
    let script = format!("gfortran -std=f2018 {} \"$@\" {}", STRICT.join(" "), flags.trim());
    let build = |program| {
        Built::by(
            Command::new("sh")
                .args(["-c", &script, "sh"])
                .arg(installed("include/nearwire.f90"))
                .arg(program),
        )
    };
    assert_eq!(
        succeed(&mut job(4, &build(source("examples/ring.f90")).path())),
        "ok: sum 50000 on 4 ranks\n"
    );
    passes(1, &build(program("fortran_api.f90")));
}

#[test]
#[ignore = "needs cmake"]
fn cmake_finds_each_library() {
    let build = tempfile::tempdir().unwrap();
    let mut configure = Command::new("cmake");
    configure.arg("-S").arg(program("")).arg("-B").arg(build.path());
    succeed(configure.env("CMAKE_PREFIX_PATH", installed("")));
    succeed(Command::new("cmake").arg("--build").arg(build.path()));
    for (name, ranks) in [("shared", 3), ("static", 3), ("own_mpi", 4), ("found_mpi", 4)] {
        let output = succeed(job(ranks, &build.path().join(name)).env_remove("LD_LIBRARY_PATH"));
        assert_eq!(output.matches("passed").count(), ranks);
    }
}

#[test]
#[ignore = "needs MPICH"]
fn the_halo_example_runs_under_a_real_mpi() {
    let mut compiler = mpich_compiler("bin/mpicc");
    // MPICH's wrapper cannot pass on a path with a space.
    compiler.env("CPATH", installed("include")).env("LIBRARY_PATH", installed("lib"));
    let built = Built::by(compiler.arg(source("examples/mpi_halo.c")).arg("-lnearwire"));
    assert_eq!(
        mpiexec(&built.path(), [mpich("lib"), installed("lib")]),
        "ok: heat 10.000000 on 4 ranks\n"
    );
}

/// That they pass on MPICH too shows that the tests expect what the standard says.
#[test]
#[ignore = "needs MPICH"]
fn programs_built_for_mpich_run_on_either_library_by_its_path_alone() {
    for name in ["point_to_point", "collectives", "datatypes", "communicators"] {
        let built =
            Built::by(mpich_compiler("bin/mpicc_abi").arg(program(&format!("mpi_{name}.c"))));
        for (folder, says) in [(installed("lib/nearwire-mpi"), "nearwire"), (mpich("lib"), "MPICH")]
        {
            let output = mpiexec(&built.path(), [folder, mpich("lib")]);
            assert_eq!(output.matches("passed").count(), 4, "{name}: {output}");
            assert!(name != "communicators" || output.contains(says), "{output}");
        }
    }
}

#[test]
#[ignore = "needs MPICH"]
fn our_header_has_the_values_and_prototypes_of_mpichs() {
    let ours = std::fs::read_to_string(installed("include/nearwire-mpi/mpi.h")).unwrap();
    let defined =
        ours.lines().filter_map(|line| line.strip_prefix("#define MPI_")?.split_once(' '));
    let types = ["Aint", "Offset", "Count", "Status"].map(|name| format!("sizeof(MPI_{name})"));
    let fields = ["SOURCE", "TAG", "ERROR"].map(|name| format!("offsetof(MPI_Status, MPI_{name})"));
    let values = defined.map(|(name, _)| format!("MPI_{name}")).chain(types).chain(fields);
    let prints: String =
        values.map(|value| format!("printf(\"{value} %ld\\n\", (long){value});\n")).collect();
    // A second declaration with another type does not compile.
    let prototypes =
        &ours[ours.find("#define NEARWIRE_MPI").unwrap()..ours.find("#undef").unwrap()];
    let callbacks = &ours
        [ours.find("typedef void MPI_User").unwrap()..ours.find("#define MPI_BOTTOM").unwrap()];
    let text = format!(
        "#include <stddef.h>\n#include <stdio.h>\n#include <mpi.h>\n{callbacks}{prototypes}\
         int main(void) {{\n{prints}}}\n"
    );
    let [found, expected] = [mpi::mpicc().arg("-std=c11"), &mut mpich_compiler("bin/mpicc_abi")]
        .map(|compiler| {
            let built = Built::from_text(compiler, &text);
            succeed(
                Command::new(built.path()).env("LD_LIBRARY_PATH", installed("lib/nearwire-mpi")),
            )
        });
    assert!(found.lines().count() > 200);
    found.lines().zip(expected.lines()).for_each(|(found, expected)| assert_eq!(found, expected));
}
