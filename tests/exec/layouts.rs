//! `hrx run` on buffers with padding, and on SPIR-V whose constants are still to be set.

use hrx_test_support::Run;

use crate::Lab;

fn lab(body: &str) -> Lab {
    let lab = Lab::new();
    lab.world.write("k.comp", format!("#version 460\n#define i gl_WorkGroupID.x\n{body}"));
    lab
}

#[test]
fn vectors_of_three_are_padded_both_ways() {
    let lab = lab("layout(binding = 0) readonly buffer A { vec3 a[]; };
        layout(binding = 1) writeonly buffer B { vec3 b[]; };
        void main() { b[i] = a[i].zyx + a.length(); }");
    lab.numpy(
        "a = np.arange(12, dtype='f4').reshape(4, 3); np.save('tight', a)
np.save('wide', np.pad(a, [(0, 0), (0, 1)])); np.save('flat', a.ravel())",
    );
    for input in ["tight", "wide"] {
        let ran = lab.run(&format!("k.comp -g 4 {input}.npy out:b.npy:4x3")).ok();
        assert!(!ran.mentions("warning"), "{}", ran.stderr);
        lab.numpy("assert (np.load('b.npy') == np.load('tight.npy')[:, ::-1] + 4).all()");
    }
    assert_eq!(lab.run("k.comp -g 2 1,2,3,4,5,6 out:-:2x4").ok().stdout, "5 4 3 0\n8 7 6 0\n");
    let either = lab.run("k.comp -g 1 flat.npy out:-:3").ok();
    assert_eq!(either.says(&["16 bytes apart", "taken as already padded"]).stdout, "5 4 3\n");
    lab.run("k.comp -g 1 1,2,3,4,5 out:-:3").ok().says(&["fits neither"]);
}

#[test]
fn a_shape_that_may_be_misread_gets_a_warning() {
    for (member, shape, warning) in [
        ("float a[]", "4", "taken as already padded"),
        ("vec3 a[3]", "4x3", "that of packed items"),
        ("Body a[]", "4x7:f32", "32 bytes apart"),
    ] {
        let lab = lab(&format!(
            "struct Body {{ vec3 p; vec3 v; uint id; }};
            layout(binding = 0, std140) buffer A {{ {member}; }}; void main() {{ a[0] = a[i]; }}"
        ));
        lab.run(&format!("k.comp -g 1 out:-:{shape}")).ok().says(&[warning]);
    }
}

#[test]
fn a_std140_block_takes_its_numbers_in_order() {
    let lab = lab("layout(binding = 0, std140) uniform U { float w[3]; mat2 m; vec2 v; };
        layout(binding = 1) writeonly buffer B { float b[]; };
        layout(push_constant) uniform P { layout(row_major) mat2 p; };
        void main() { b[0] = w[2]; b[1] = m[1][0]; b[2] = v.y; b[3] = p[1][0]; }");
    let ran = lab.run("k.comp -g 1 1,2,3,4,5,6,7,8,9 out:-:4 10 20 30 40").ok();
    assert_eq!(ran.stdout, "3 6 9 20\n");
}

#[test]
fn structured_arrays_are_laid_out_as_the_kernels_structure() {
    let lab = lab("struct Body { int id; vec3 at; };
        layout(binding = 0) buffer A { Body a[]; };
        layout(binding = 1) writeonly buffer B { Body b[]; };
        void main() { b[i] = a[i]; a[i].at *= a[i].id; }");
    let bodies =
        "a = np.array([(2, (1, 2, 3)), (3, (4, 5, 6))], [('id', '>i4'), ('at', 'f4', 3)])\n";
    lab.numpy(&format!(
        "{bodies}np.save('a', a); np.save('turned', np.zeros(2, [('at', 'f4', 3), ('id', 'i4')]))
np.save('long', np.zeros(2, [('id', 'i8'), ('at', 'f4', 3)]))
spelt = np.zeros(2, [('id', 'i4'), ('gap', 'u1', 12), ('at', 'f4', 3), ('end', 'u4')])
spelt['id'], spelt['at'] = a['id'], a['at']; np.save('spelt', spelt)"
    ));
    assert_eq!(lab.run("k.comp -g 2 spelt.npy out:-:2").ok().stdout, "2 1 2 3\n3 4 5 6\n");
    lab.run("k.comp -g 2 inout:a.npy out:b.npy:2").ok();
    lab.numpy(&format!(
        "{bodies}b, after = np.load('b.npy'), np.load('a.npy'); assert b.dtype.names == ('id', 'at')
assert (b == a).all() and (after['at'] == a['at'] * [[2], [3]]).all()"
    ));
    let dtype = "[('id', '<i4'), ('at', '<f4', (3,))]";
    lab.run("k.comp -g 2 turned.npy out:-:2").fails(&["\"id\" at another position", dtype]);
    lab.run("k.comp -g 2 long.npy out:-:2").fails(&["are not the kernel's", dtype]);
}

#[test]
fn constants_are_set_on_spirv_and_macros_take_parameters() {
    let lab = lab("layout(local_size_x_id = 0) in; layout(constant_id = 1) const uint BY = 1;
        layout(binding = 0) writeonly buffer B { uint x[]; };
        void main() { x[gl_LocalInvocationIndex] = SUM(gl_WorkGroupSize.x, BY); }");
    lab.hrx("compile k.comp -t vulkan1.2 -DSUM(a,b)=((a)+(b))").ok();
    let ran = lab.run("k.spv -g 1 --option spec.0=3 --option spec.BY=10 out:-:3").ok();
    assert_eq!(ran.stdout, "13 13 13\n");
    lab.run("k.spv -g 1 --option spec.7=1 out:-:1").fails(&["spec.7", "1 BY"]);
    lab.run("k.spv -g 1 --option debug=true out:-:1").fails(&["already compiled"]);
    lab.hrx("compile k.comp -t vulkan1.2 -DSUM(a,=1").fails(&["between brackets"]);
}

#[test]
fn reports_that_differ_anywhere_are_not_the_same() {
    let lab = Lab::new();
    let mut report = lab.hrx("compile add.comp -t vulkan1.2 --json").ok().json();
    report["details"] = serde_json::json!({ "passes": [{ "spills": 1 }] });
    lab.world.write("a.json", report.to_string());
    report["details"]["passes"][0]["spills"] = 4.into();
    lab.world.write("b.json", report.to_string());
    lab.hrx("report diff a.json b.json").ok().says(&["details.passes.0.spills", "+3"]);
    report["signature"]["parameters"][3]["offset"] = 8.into();
    lab.world.write("c.json", report.to_string());
    lab.hrx("report diff b.json c.json").ok().says(&["offset"]);
    lab.hrx("report diff c.json c.json").ok().says(&["the same"]);
}
